"""Find the lasting steps and the slow drifts in a history. Spikes, two-level noise and gaps are neither."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from poolservice.analysis import padded
from poolservice.analysis.drift import ramps_among
from poolservice.analysis.judgement import MAD_TO_SD, RULED_OUT, Floats
from poolservice.analysis.levels import place_of_step
from poolservice.analysis.segments import cuts_of, noise_of
from poolservice.analysis.steps import MIN_AFTER, MIN_BEFORE, Tuning, keeps_flipping, steps_among

MIN_VALUES = MIN_BEFORE + MIN_AFTER
DEFAULTS = Tuning()
PLAIN_STEP = 8  # Deviations. One value shows on which side of a higher step it lies.
NOISY = RULED_OUT / 2  # A larger spread makes a series noisy.
_WINDOW, _MARGIN = 256, 32  # Long series are cut in overlapping windows, so time grows with length only.
_ROWS_AT_ONCE = 24  # Their losses stay in the processor's cache.
_TWO_LEVELS_GAP = 4.5  # In standard deviations about each level.
_TWO_LEVELS_SHARE = 0.15


class Move(NamedTuple):
    """A change in a row of logs. A step's `end` is its `start`; a drift's is its last index."""

    start: int
    end: int


class Change(NamedTuple):
    kind: Literal["step", "drift"]
    start: int  # The index of the first value after the change began.
    end: int  # For a drift, the index of its last value.
    before: float
    after: float

    @property
    def ratio(self) -> float:
        return self.after / self.before if self.before else math.inf


@dataclass(frozen=True)
class Trend:
    changes: list[Change]
    levels: list[float | None]  # What each value would be without noise; None at a gap.
    noise: float  # The standard deviation about the levels, as a share of them.
    noisy: bool


def change_points(values: Iterable[float | None]) -> list[int]:
    """Return the index of the first value after each change. A drift counts once, where it begins.

    None, NaN and infinity are gaps. `trend_of` also tells steps from drifts, and gives their sizes.
    """
    return [move.start for move in find_moves(_Scale(values).table)[0]]


def trend_of(values: Iterable[float | None]) -> Trend:
    scale = _Scale(values)
    (logs,), (moves,) = scale.table, find_moves(scale.table)
    fitted = levels_of(logs, moves)
    residuals = (logs - fitted)[None]
    known = np.flatnonzero(~np.isnan(logs))
    levels = scale.undo(fitted).tolist()
    return Trend(
        changes=[
            Change(
                "drift" if end > start else "step", start, end, levels[known[known < start][-1]], levels[end]
            )
            for start, end in moves
        ],
        levels=[None if math.isnan(level) else level for level in levels],
        noise=float(spread_of(residuals)[0]) if len(known) else 0.0,
        noisy=len(known) >= MIN_VALUES and bool(is_noisy(residuals)[0]),
    )


def find_moves(table: Floats, tuning: Tuning = DEFAULTS) -> list[list[Move]]:
    """Return the changes in each row of a table of logs, in which NaN is a gap."""
    moves: list[list[Move]] = [[] for _ in table]
    long_enough = np.flatnonzero(padded.counts(table) >= MIN_VALUES)
    for at in range(0, len(long_enough), _ROWS_AT_ONCE):
        rows = long_enough[at : at + _ROWS_AT_ONCE]
        closed, columns = padded.closed_up(table[rows].astype(np.float64))
        lengths = padded.counts(closed)
        closed = closed[:, : lengths.max()]
        noise = noise_of(closed, tuning.least_noise)
        for index, cuts in enumerate(_cuts_by_window(closed, lengths, noise)):
            if cuts:
                found = _moves_among(closed[index, : lengths[index]], float(noise[index]), cuts, tuning)
                moves[rows[index]] = [Move(*columns[index, list(move)].tolist()) for move in sorted(found)]
    return moves


def levels_of(logs: Floats, moves: list[Move]) -> Floats:
    """Return the level at each value of one row: flat between the moves, and straight along a drift."""
    known = np.flatnonzero(~np.isnan(logs))
    values, levels = logs[known], np.full(len(logs), np.nan)
    places = [(int(known.searchsorted(start)), int(known.searchsorted(end))) for start, end in moves]
    steps = [start for start, end in places if start == end]
    for first, last in pairwise([0, *steps, len(values)] if len(values) else []):
        stretch, shapes = values[first:last], np.zeros(last - first)
        if drifts := [(start - 1, end) for start, end in places if start < end and first <= start < last]:
            ramps = np.column_stack([np.interp(np.arange(first, last), ends, [0, 1]) for ends in drifts])
            ramps -= ramps.mean(axis=0)
            for _ in range(2):  # The second fit sees no spikes.
                shapes = ramps @ np.linalg.lstsq(ramps, stretch, rcond=None)[0]
                rest = stretch - shapes - padded.median(stretch - shapes)
                reach = 4 * padded.median(np.abs(rest))
                stretch = stretch - rest + rest.clip(-reach, reach)
        levels[known[first:last]] = shapes + padded.median(stretch - shapes)
    return levels


def spread_of(residuals: Floats) -> Floats:
    """Return each row's standard deviation without its spikes. A common second level does count."""
    sizes = np.sort(np.abs(residuals), axis=1)
    count = np.maximum(padded.counts(sizes), 1)
    wide = sizes[np.arange(len(sizes)), (count * 0.8).astype(np.intp)] / 1.28  # As for normal noise.
    return np.asarray(np.sqrt(np.nansum(np.minimum(sizes, 3 * wide[:, None]) ** 2, axis=1) / count))


def is_noisy(residuals: Floats) -> np.ndarray:
    """Whether each row scatters so much that two values prove no change of 5%, or keeps to two levels."""
    sizes = np.abs(residuals)
    spread = spread_of(residuals)
    gap = np.maximum(_TWO_LEVELS_GAP * MAD_TO_SD * padded.medians(sizes), DEFAULTS.least)
    often_far = (sizes > gap[:, None]).sum(axis=1) > _TWO_LEVELS_SHARE * padded.counts(sizes) + 1
    # One spike is not a second level.
    flips = keeps_flipping(residuals.clip(-3 * spread[:, None], 3 * spread[:, None]))
    return np.asarray((spread > NOISY) | often_far | (flips & (spread > DEFAULTS.least / 2)))


class _Scale:
    """Noise grows with a time, so changes are sought in logs. Zeros and negatives have none."""

    def __init__(self, values: Iterable[float | None]) -> None:
        if isinstance(values, str | bytes | Mapping | Set):
            raise ValueError(f"a series is a flat list of numbers, not a {type(values).__name__}")
        row = np.array(values if hasattr(values, "__array__") else list(values), dtype=np.float64)
        if row.ndim != 1:
            raise ValueError(f"a series is a flat list of numbers, not one of {row.ndim} dimensions")
        row[np.isinf(row) | (isinstance(values, np.ma.MaskedArray) and values.mask)] = np.nan
        sizes = np.abs(row[np.abs(row) > 0])
        self._unit = None if not (row <= 0).any() else padded.median(sizes / 2) * 2 if len(sizes) else 1.0
        with np.errstate(over="ignore"):
            self.table = (np.log(row) if self._unit is None else (row / self._unit).clip(-1e9, 1e9))[None]

    def undo(self, row: Floats) -> Floats:
        return np.exp(row) if self._unit is None else row * self._unit


def _cuts_by_window(table: Floats, lengths: np.ndarray, noise: Floats) -> list[list[int]]:
    cuts: list[list[int]] = [[] for _ in table]
    for start in range(0, max(table.shape[1] - 2 * _MARGIN, 1), _WINDOW - 2 * _MARGIN):
        rows = np.flatnonzero(lengths > start + 2 * _MARGIN * bool(start))
        for row, found in zip(rows, cuts_of(table[rows, start : start + _WINDOW], noise[rows]), strict=True):
            # The windows' shares overlap a little, as two windows may place one cut differently.
            low = max(_MARGIN - 4, cuts[row][-1] + 1 - start if cuts[row] else 0) if start else 0
            high = _WINDOW if lengths[row] <= start + _WINDOW else _WINDOW - _MARGIN + 4
            cuts[row] += [start + cut for cut in found if low <= cut < high]
    return cuts


def _moves_among(values: Floats, noise: float, cuts: list[int], tuning: Tuning) -> Iterator[Move]:
    ramps, cuts = ramps_among(values, noise, cuts, tuning.least)
    for ramp in ramps:
        values = values - ramp.rise(len(values))
        yield Move(ramp.last_old + 1, ramp.end)
    for place in _sharpened(values, noise, steps_among(values, noise, cuts, tuning)):
        if not any(ramp.last_old < place <= ramp.end for ramp in ramps):
            yield Move(place, place)


def _sharpened(values: Floats, noise: float, places: list[int]) -> Iterator[int]:
    """A value beside a high step may pass for a spike of either level. Put it with the nearer one."""
    first = 0
    for place, last in pairwise([*places, len(values)]):
        before = padded.median(values[first:place])
        height = padded.median(values[place:last]) - before
        if abs(height) >= PLAIN_STEP * noise:
            place = first + place_of_step((values[first:last] - before) * np.sign(height), abs(height))
        yield (first := place)
