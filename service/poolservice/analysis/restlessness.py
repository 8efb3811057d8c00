"""Learn from a machine's falls how many of its rises are noise.

Real noise stays at another level for a while, now and then, which no test of one series foresees. But
noise falls as often as it rises. Where such falls are common, a rise must be higher, longer or more widely
shared than they are. A machine with few series shows few falls, and each of them raises the bar a little.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from poolservice.analysis.certainty import LASTING, Candidate
from poolservice.analysis.changes import MIN_VALUES

_CLEAR = 4.0  # Standard deviations.
_RESTLESS = 0.25  # People do not fix things at a larger share of their commits.
_COMMITS_PER_MATCH = 50
_YOUNG = 10  # Commits. Before that, few falls are sure, so faint ones count too.
_FAINT_SURPRISE = 5
_LEAST_FAINT_FALLS, _SERIES_PER_FAINT_FALL = 2, 200
_DOUBT_PER_FALL = 2  # Times the log of the number of commits with a like fall.
_STRENGTH = np.dtype([("column", np.intp), ("height", float), ("length", int), ("surprise", float)])


class Falls:
    def __init__(self, steps: Sequence[Candidate], least_surprise: float, series: int, commits: int) -> None:
        self._least_surprise = least_surprise
        falls = _strengths([found for found in steps if found.after < found.before])
        falls = falls[(falls["length"] < LASTING) | (falls["height"] < _CLEAR)]
        self._falls = falls[falls["surprise"] >= least_surprise]
        self._is_restless = len(np.unique(self._falls["column"])) >= _RESTLESS * (commits - 1)
        faint = falls[falls["surprise"] >= _FAINT_SURPRISE]
        self._is_too_early = (
            commits < _YOUNG
            and len(np.unique(faint["column"]))
            >= min(2, commits - MIN_VALUES + 1)  # One may be somebody's work.
            and len(faint) >= max(_LEAST_FAINT_FALLS, series / _SERIES_PER_FAINT_FALL)
        )
        self._allowed = commits // _COMMITS_PER_MATCH

    def doubted(self, found: Candidate) -> Candidate:
        """Make a rise less surprising where falls of at least half its height came at other commits."""
        if found.after < found.before or self._is_restless:
            return found
        columns = self._falls["column"][self._falls["height"] >= found.height / 2]
        others = len(np.setdiff1d(columns, [found.move.start]))
        return found._replace(surprise=found.surprise - _DOUBT_PER_FALL * math.log1p(others))

    def outdone_by(self, rises: Sequence[Candidate], column: int) -> list[Candidate]:
        """Of the rises at one commit, return those that few other commits can match with falls."""
        if self._is_too_early:
            return []
        if not self._is_restless:
            return list(rises)
        falls = self._falls[self._falls["column"] != column]
        own = _strengths([one for one in rises if one.move.start == column])

        @cache
        def stands_out(height: float, length: int, surprise: float) -> bool:
            def alike(steps: np.ndarray) -> np.ndarray:
                is_sure = steps["surprise"] >= max(surprise / 2, self._least_surprise)
                return np.asarray(
                    is_sure & (steps["height"] >= height / 2) & (steps["length"] >= length * 2 // 3)
                )

            matches = np.bincount(falls["column"][alike(falls)]) >= max(alike(own).sum() / 5, 1)
            return bool(matches.sum() <= self._allowed) or (length >= LASTING and height >= _CLEAR)

        return [
            one
            for one in rises
            if not one.ends_dip
            and stands_out(_rounded(one.height), min(one.length, LASTING), _rounded(one.surprise))
        ]


def _strengths(steps: Sequence[Candidate]) -> np.ndarray:
    return np.array([(one.move.start, one.height, one.length, one.surprise) for one in steps], _STRENGTH)


def _rounded(size: float) -> float:
    """Round down by up to a fifth, so that many rises need only a few looks."""
    return float(1.25 ** math.floor(math.log(max(size, 1e-3), 1.25)))
