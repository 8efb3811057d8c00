"""How unlikely a change in one series would be by chance. A surprise is minus the log of that chance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from poolservice.analysis.changes import NOISY, PLAIN_STEP, Move, levels_of, spread_of
from poolservice.analysis.judgement import Floats
from poolservice.analysis.padded import median
from poolservice.analysis.steps import persistence

REACH = 12  # A step's place is weighed this many columns to each side.
LASTING = 20  # Values. A clear change that lasts so long was somebody's work, whichever way it went.
_WINDOW = 40  # Values on each side of a change. Older ones say little about the machine of today.
_WANDER = 0.02  # This share of the noise's variance lasts for weeks, so no mean removes it.
_BORROWED_FREEDOM = 2
_SHORT = 12  # A shorter stretch could be a row of spikes.
_PLAIN_DIP = 15  # Deviations. A shallower brief dip may be the machine's mood, unless it was a fix.
_BORROWED_VALUES = 30
_ONE_SPIKE_AFTER_ANOTHER = 0.05  # At least so likely: a busy neighbour stays for a while.
_STAYING = 0.7  # The chance that a series which has two levels keeps to one for another commit.
_ANY_SPIKE = 10  # Deviations. Where values stray so far, one may stray any distance.
_ASSUMED_VALUES = 200
_SIZES = np.geomspace(0.25, 4096, 57)  # In standard deviations.
_EDGES = np.concatenate([[-np.inf], -_SIZES[::-1], _SIZES, [np.inf]])


class Candidate(NamedTuple):
    """A change in one row. Places are columns, and levels are log costs."""

    row: int
    move: Move
    window: tuple[int, int]  # The columns that were compared, the last one excluded.
    before: float
    after: float
    height: float  # In standard deviations.
    length: int  # Of the shorter side.
    ends_dip: bool  # After a brief fall, the series is back where it has mostly been.
    surprise: float
    fit: Floats  # The log likelihood of a step at each column within `REACH`; 0 at the best.


class Spikes:
    """How often the series of one machine stray how far."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_EDGES) - 1)

    def add(self, deviations: Floats) -> None:
        self._counts += np.histogram(deviations[~np.isnan(deviations)], _EDGES)[0]

    def rate(self, sizes: Floats, sign: float) -> Floats:
        """Return the share of values that lie so many deviations out. Few values stand on Student's t."""
        outwards = (self._counts if sign > 0 else self._counts[::-1])[len(_SIZES) + 1 :]
        beyond = np.interp(np.minimum(sizes, _ANY_SPIKE), _SIZES, np.cumsum(outwards[::-1])[::-1])
        assumed = _ASSUMED_VALUES * stdtr(3, -sizes)
        return np.asarray((beyond + assumed) / (self._counts.sum() + _ASSUMED_VALUES))


def weigh_moves(row: int, costs: Floats, moves: list[Move], usual: float, spikes: Spikes) -> list[Candidate]:
    """Test each move twice: against the series' spread, and against its spikes. The weaker result counts.

    `usual` is the spread to expect, which matters only while the series is short.
    """
    columns = np.flatnonzero(~np.isnan(costs))
    values, levels = costs[columns], levels_of(costs, moves)[columns]
    residuals = values - levels
    freedom = 0.8 * max(len(values) - 1 - len(moves), 1)
    variance = freedom * float(spread_of(residuals[None])[0]) ** 2 + _BORROWED_FREEDOM * usual**2
    freedom += _BORROWED_FREEDOM
    spread = math.sqrt(variance / freedom)
    inflation = persistence(residuals / spread)
    tamed = residuals.clip(-3 * spread, 3 * spread)

    places = columns.searchsorted(np.array(moves)).tolist()
    candidates: list[Candidate] = []
    for at, (move, (start, end)) in enumerate(zip(moves, places, strict=True)):
        first = min(max(places[at - 1][1] if at else 0, start - _WINDOW), start - 1)
        last = max(min(places[at + 1][0] if at + 1 < len(moves) else len(values), end + _WINDOW), end + 1)
        third = (end - start) // 3  # So much of a drift tells about each of its ends.
        old, new = tamed[first : start + third], tamed[end - third : last]
        before, after = levels[start - 1] + old.sum() / len(old), levels[end] + new.sum() / len(new)
        error = spread * math.sqrt(inflation * (1 / len(old) + 1 / len(new)) + _WANDER)
        size = abs(after - before)
        if start < end:  # A ramp bends towards a few spikes at its end, which medians do not.
            size = min(size, abs(median(values[end - third : last]) - median(values[first : start + third])))
        surprise = -math.log(max(stdtr(freedom, -size / error), 1e-300))
        middle = (before + after) / 2
        ends_dip = bool(after > before and len(old) < _SHORT and np.mean(values[:start] > middle) > 0.5)
        if start == end and min(len(old), len(new)) < _SHORT:
            # The end of a dip is no surer than the dip.
            is_new_in_doubt = len(new) <= len(old) and not ends_dip
            short, level = (slice(start, last), before) if is_new_in_doubt else (slice(first, start), after)
            others = np.delete(residuals, short) / spread
            surprise = min(surprise, _run_surprise((values[short] - level) / spread, others, spikes))
        if 0 < after - before < PLAIN_STEP * spread:
            if spread > NOISY:
                surprise = min(
                    surprise, _surprise_of_a_return(values[:start] - before, after - before, len(new))
                )
            if len(new) < LASTING and last < len(values) and levels[last] < middle:
                surprise /= 2  # It is over already, as noise soon is. A real rise alerted while it lasted.
        undoes_fix = any(earlier.before < middle < earlier.after for earlier in candidates)
        if ends_dip and (start < end or not (undoes_fix or size >= _PLAIN_DIP * spread)):
            surprise = 0
        window = int(columns[first]), int(columns[last - 1]) + 1
        fit = fit_of_places(costs, move.start, window, (before, after), spread) / inflation
        height, length = float(abs(after - before)) / spread, min(len(old), len(new))
        candidates.append(
            Candidate(row, move, window, float(before), float(after), height, length, ends_dip, surprise, fit)
        )
    return candidates


def fit_of_places(
    costs: Floats, column: int, window: tuple[int, int], levels: tuple[float, float], spread: float
) -> Floats:
    low, high = max(column - REACH, window[0] + 1), min(column + REACH, window[1] - 1)
    old, new = (
        np.log1p(((costs[low:high] - np.array(levels)[:, None]) / spread) ** 2 / 6) * 3.5
    )  # Student's t
    gained = np.where(np.isnan(old), 0, new - old).cumsum()
    fit = np.full(2 * REACH + 1, -np.inf)
    fit[low - column + REACH] = 0
    fit[low - column + REACH + 1 : high - column + REACH + 1] = gained
    return np.asarray(fit - fit.max())


def _surprise_of_a_return(earlier: Floats, height: float, length: int) -> float:
    """A noisy series that has been this high before, three times in a row, may well stay there again."""
    was_there = earlier >= 0.7 * height
    if not (was_there[2:] & was_there[1:-1] & was_there[:-2]).any():
        return math.inf
    return -math.log(was_there.mean()) - (length - 1) * math.log(_STAYING)


def _run_surprise(run: Floats, others: Floats, spikes: Spikes) -> float:
    """Return the surprise of the most telling part of a run: that so many of its values lie so far out."""
    sign = math.copysign(1, run.sum())
    sizes = 0.7 * np.sort(sign * run)[::-1].clip(min=0)  # A spike of nearly that size is as good a sign.
    seen = (sign * others >= sizes[:, None]).sum(axis=1) + _BORROWED_VALUES * spikes.rate(sizes, sign)
    # Row j has the chances of j + 1 such values in turn. Each one seen makes the next likelier.
    earlier = np.arange(len(run))
    chances = (seen[:, None] + earlier) / (len(others) + _BORROWED_VALUES + earlier)
    chances[:, 1:] = np.maximum(chances[:, 1:], _ONE_SPIKE_AFTER_ANOTHER)
    ways = np.log([math.comb(len(run), count + 1) for count in earlier])
    return float((-np.tril(np.log(chances)).sum(axis=1) - ways)[1:].max(initial=0))
