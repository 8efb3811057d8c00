"""Learn from a machine's falls how many of its rises are noise.

Real noise stays at another level for a while, now and then, which no test of one series foresees. But
noise falls as often as it rises. Where such falls are common, a rise must be higher, longer or more widely
shared than they are.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from poolservice.analysis.certainty import Candidate

_LASTING = 20  # Values. A clear change that lasts so long was somebody's work, whichever way it went.
_CLEAR = 4.0  # Standard deviations.
_RESTLESS = 0.25  # People do not fix things at a larger share of their commits.
_COMMITS_PER_MATCH = 50
_YOUNG = 8  # Commits. Before that there are hardly any others, so the falls at the same commit count too.
_STRENGTH = np.dtype([("column", np.intp), ("height", float), ("length", int), ("surprise", float)])


class Falls:
    def __init__(self, steps: Sequence[Candidate], least_surprise: float, commits: int) -> None:
        self._least_surprise = least_surprise
        falls = _strengths([found for found in steps if found.after < found.before])
        falls = falls[(falls["length"] < _LASTING) | (falls["height"] < _CLEAR)]
        self._falls = falls[falls["surprise"] >= least_surprise]
        self._is_restless = len(np.unique(self._falls["column"])) >= _RESTLESS * (commits - 1)
        self._is_young = commits < _YOUNG
        self._allowed = commits // _COMMITS_PER_MATCH

    def outdone_by(self, rises: Sequence[Candidate], column: int) -> list[Candidate]:
        """Of the rises at one commit, return those that few other commits can match with falls."""
        if not self._is_restless:
            return list(rises)
        falls = self._falls[(self._falls["column"] != column) | self._is_young]
        own = _strengths([one for one in rises if one.move.start == column])

        @cache
        def stands_out(height: float, length: int, surprise: float) -> bool:
            def alike(steps: np.ndarray) -> np.ndarray:
                is_sure = steps["surprise"] >= max(surprise / 2, self._least_surprise)
                return np.asarray(
                    is_sure & (steps["height"] >= height / 2) & (steps["length"] >= length * 2 // 3)
                )

            matches = np.bincount(falls["column"][alike(falls)]) >= max(alike(own).sum() / 5, 1)
            return bool(matches.sum() <= self._allowed) or (length >= _LASTING and height >= _CLEAR)

        return [
            one
            for one in rises
            if not one.ends_dip
            and stands_out(_rounded(one.height), min(one.length, _LASTING), _rounded(one.surprise))
        ]


def _strengths(steps: Sequence[Candidate]) -> np.ndarray:
    return np.array([(one.move.start, one.height, one.length, one.surprise) for one in steps], _STRENGTH)


def _rounded(size: float) -> float:
    """Round down by up to a fifth, so that many rises need only a few looks."""
    return float(1.25 ** math.floor(math.log(max(size, 1e-3), 1.25)))
