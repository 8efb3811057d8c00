"""The changes in all series of one machine that are certain enough for an alert, gathered by commit.

A change gets there in three ways: alone, with many others that changed at the same commit, or because
the mean of its family (such as all bfloat16 cases) changed. A family's mean is a series like any other,
so a noisy night, which moves all its members at once, is just its noise.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.certainty import REACH, Candidate, Spikes, weigh_moves
from poolservice.analysis.changes import (
    DEFAULTS,
    MIN_VALUES,
    Move,
    find_moves,
    is_noisy,
    levels_of,
    spread_of,
)
from poolservice.analysis.judgement import MAD_TO_SD, MIN_CHANGE, Floats
from poolservice.analysis.levels import contrast
from poolservice.analysis.restlessness import Falls
from poolservice.analysis.steps import Tuning

Rows = NDArray[np.intp]

MIN_FAMILY = 4
# One false alert a month is shared among all series and 30 nights, and each change is looked at again
# on the nights after it. A small project does not spend the whole share.
_CHANCES_PER_SERIES = 30 * 10
_LEAST_SERIES = 200
_FALSE_MEMBER_RATE = 0.01
_CELLS_AT_ONCE = 50_000
_LEAST_ALONE, _LEAST_TOGETHER = math.log1p(MIN_CHANGE), DEFAULTS.least
_FOR_FAMILIES = replace(DEFAULTS, least=DEFAULTS.least / 5)  # Only some members may have moved.


class Shift(NamedTuple):
    """One row's part in an event. Places are columns, and levels are log costs."""

    row: int
    last_old: int
    first_new: int
    window: tuple[int, int]
    before: float
    after: float


class Event(NamedTuple):
    kind: Literal["step", "drift"]
    shifts: list[Shift]


@dataclass(frozen=True)
class Survey:
    events: list[Event]
    spread: Floats
    is_short: NDArray[np.bool_]
    is_noisy: NDArray[np.bool_]


def survey(
    costs: NDArray[np.floating], families: Sequence[Rows], project_size: int, pause: Callable[[], None]
) -> Survey:
    """`costs` are logs, a row for each series and a column for each commit. `pause` is called often."""
    rows = _Table(costs, DEFAULTS, project_size, pause)
    if not rows.is_long.any():
        return Survey([], rows.spread, ~rows.is_long, rows.is_noisy)
    families = [family for family in families if rows.is_long[family].sum() >= MIN_FAMILY]
    means = _Table(rows.means(families), _FOR_FAMILIES, max(project_size, len(families)), pause)
    steps = [found for found in rows.candidates if found.move.start == found.move.end]
    shared = [
        found for found in means.candidates if found.move.start == found.move.end and means.is_sure(found)
    ]

    events, steps = _drift_events(
        [found for found in rows.candidates if found.move.start < found.move.end], steps, rows
    )
    for column, indices in _by_commit([*steps, *shared]):
        pause()
        members = rows.members([steps[index] for index in indices if index < len(steps)], column)
        of_families = [shared[index - len(steps)] for index in indices if index >= len(steps)]
        least = _LEAST_TOGETHER
        for found in sorted(of_families, key=lambda found: -found.surprise):
            joining = rows.followers(np.setdiff1d(families[found.row], list(members)), found, column, least)
            members |= joining
            if joining:  # What the machine's own noise leaves in the other families is much smaller.
                least = max(least, float(np.median([abs(s.after - s.before) for s in joining.values()])) / 2)
        if members:
            events.append(Event("step", list(members.values())))
    return Survey(events, rows.spread, ~rows.is_long, rows.is_noisy)


class _Table:
    """Rows of log costs, with each one's noise and its weighed changes."""

    def __init__(
        self, costs: NDArray[np.floating], tuning: Tuning, project_size: int, pause: Callable[[], None]
    ) -> None:
        self._costs, self._tuning, self._pause = costs, tuning, pause
        self._size = max(project_size, _LEAST_SERIES)
        self._needed = math.log(self._size * _CHANCES_PER_SERIES)
        self.spread = np.full(len(costs), tuning.least_noise)
        self.is_long, self.is_noisy = np.zeros((2, len(costs)), bool)
        spikes = Spikes()
        moves = {row: found for part in self._parts() for row, found in self._look_at(part, spikes)}
        usual = max(padded.median(self.spread[self.is_long]), tuning.least) if moves else 0
        self.candidates: list[Candidate] = []
        self._levels: dict[int, NDArray[np.float32]] = {}  # Of the rows that surely changed.
        for row, found in moves.items():
            pause()
            values = costs[row].astype(np.float64)
            weighed: dict[Move, Candidate] = {}
            while found:  # A move that is not sure is noise to the others.
                weighed |= {one.move: one for one in weigh_moves(row, values, found, usual, spikes)}
                sure = [move for move in found if self.is_sure(weighed[move])]
                if sure == found:
                    self._levels[row] = levels_of(values, sure).astype(np.float32)
                    break
                found = sure
            self.candidates += weighed.values()
        steps = [found for found in self.candidates if found.move.start == found.move.end]
        self.falls = Falls(steps, self._needed * 0.7, *costs.shape)
        self.candidates = list(map(self.falls.doubted, self.candidates))

    def is_sure(self, found: Candidate) -> bool:
        least = self._tuning.least * (2 if found.move.start == found.move.end else 4)  # Machines wander.
        return found.surprise >= self._needed and abs(found.after - found.before) >= least

    def means(self, families: Sequence[Rows]) -> Floats:
        """Return each family's weighted mean, without its members' spikes and their sure changes."""
        totals, weights = np.zeros((2, len(families), self._costs.shape[1]))
        spread = np.maximum(self.spread, padded.median(self.spread[self.is_long]) / 2)[:, None]
        for part in self._parts() if families else ():
            residuals = self._residuals(part).clip(-5 * spread[part], 5 * spread[part])
            weight = np.where(np.isnan(residuals), 0, self.is_long[part, None] / spread[part] ** 2)
            weighted = np.nan_to_num(residuals) * weight
            for index, family in enumerate(families):
                own = family[slice(*family.searchsorted([part[0], part[-1] + 1]))] - part[0]
                if len(own):
                    totals[index] += weighted[own].sum(axis=0)
                    weights[index] += weight[own].sum(axis=0)
        return np.asarray(totals / np.where(weights > 0, weights, np.nan))

    def members(self, steps: list[Candidate], column: int) -> dict[int, Shift]:
        """Of the steps at one commit, return those that are sure alone or with the others."""
        rises = self.falls.outdone_by([found for found in steps if found.after > found.before], column)
        steps = [*rises, *(found for found in steps if found.after < found.before)]
        steps.sort(key=lambda found: -found.surprise)
        if not any(map(self.is_sure, rises)) and not self._are_sure_together(
            [s for s in steps if s.after > s.before]
        ):
            steps = [found for found in steps if found.after < found.before]
        if not any(map(self.is_sure, steps)) and not self._are_sure_together(steps):
            return {}
        # The commit is no longer in doubt, only who belongs to it (Benjamini-Hochberg).
        needed = np.log(self._size / _FALSE_MEMBER_RATE / np.arange(1, len(steps) + 1))
        count = 1 + max((at for at, found in enumerate(steps) if found.surprise >= needed[at]), default=-1)
        least = _LEAST_TOGETHER if count >= MIN_FAMILY else _LEAST_ALONE
        return {
            found.row: self.shift(found.row, column, column, found.window, found.before, found.after)
            for found in steps[:count]
            if abs(found.after - found.before) >= least
        }

    def followers(self, rows: Rows, family: Candidate, column: int, least: float) -> dict[int, Shift]:
        """Return the rows that took part in their family's step."""
        first, last = family.window
        found = [np.zeros((4, 0))]
        for part in self._parts(rows[self.is_long[rows]]):
            residuals = self._residuals(part)
            before, after, error = contrast(residuals[:, first:column], residuals[:, column:last])
            level = padded.medians((self._costs[part] - residuals)[:, first:column]) + before
            found.append(np.array([part, level, after - before, error])[:, ~np.isnan(after - before)])
        measured, levels, sizes, errors = np.hstack(found)
        moved = _took_part(math.copysign(1, family.after - family.before) * sizes, errors, least)
        return {
            int(row): self.shift(int(row), column, column, family.window, level, level + size)
            for row, level, size in zip(
                *(values[moved].tolist() for values in (measured, levels, sizes)), strict=True
            )
        }

    def shift(
        self, row: int, start: int, end: int, window: tuple[int, int], before: float, after: float
    ) -> Shift:
        measured = np.flatnonzero(~np.isnan(self._costs[row]))
        last_old = measured[max(int(measured.searchsorted(start)) - 1, 0)]
        first_new = measured[min(int(measured.searchsorted(end)), len(measured) - 1)]
        return Shift(row, int(last_old), int(first_new), window, before, after)

    def _parts(self, rows: Rows | None = None) -> Iterator[Rows]:
        rows = np.arange(len(self._costs)) if rows is None else rows
        size = max(_CELLS_AT_ONCE // max(self._costs.shape[1], 1), 1)
        for at in range(0, len(rows), size):
            self._pause()
            yield rows[at : at + size]

    def _residuals(self, rows: Rows) -> Floats:
        costs = self._costs[rows].astype(np.float64)
        residuals = costs - padded.medians(costs)[:, None]
        for at, row in enumerate(rows.tolist()):
            if row in self._levels:
                residuals[at] = costs[at] - self._levels[row]
        return residuals

    def _look_at(self, rows: Rows, spikes: Spikes) -> Iterator[tuple[int, list[Move]]]:
        """Note the rows' noise, and yield the moves of those that have any."""
        rows = rows[padded.counts(self._costs[rows]) >= MIN_VALUES]
        if not len(rows):
            return
        costs = self._costs[rows].astype(np.float64)
        moves = find_moves(costs, self._tuning)
        residuals = costs - padded.medians(costs)[:, None]
        for at in (at for at, found in enumerate(moves) if found):
            residuals[at] = costs[at] - levels_of(costs[at], moves[at])
        residuals, columns = padded.closed_up(residuals)
        self.is_long[rows], self.is_noisy[rows] = True, is_noisy(residuals)

        # The detector waits for three values. Where spikes are rare, the last two can be sure already.
        latest = (np.arange(len(rows))[:, None], np.add.outer(padded.counts(residuals), [-2, -1]))
        far = np.maximum(4 * MAD_TO_SD * padded.medians(np.abs(residuals)), self._tuning.least)
        for at in np.flatnonzero(residuals[latest].min(axis=1) > far).tolist():
            column = int(columns[at, latest[1][at, 0]])
            if not moves[at] or moves[at][-1].end < columns[at, latest[1][at, 0] - 1]:
                moves[at].append(Move(column, column))
        residuals[latest] = np.nan
        self.spread[rows] = np.maximum(spread_of(residuals), self._tuning.least_noise)
        spikes.add(residuals / self.spread[rows, None])
        yield from ((row, found) for row, found in zip(rows.tolist(), moves, strict=True) if found)

    def _are_sure_together(self, steps: list[Candidate]) -> bool:
        """Whether too many steps meet at one commit, given how many ways there are to pick as many rows."""
        if len(steps) < 3:
            return False
        rows = np.array([found.row for found in steps])
        ways = np.cumsum(
            np.log(np.maximum(self._size - np.arange(len(rows)), 1) / np.arange(1, len(rows) + 1))
        )
        # Summed surprises are gamma-distributed: about 1 each is no evidence.
        surprises = np.cumsum([found.surprise - 1 - math.log(max(found.surprise, 1)) for found in steps])
        count = int((surprises - ways).argmax()) + 1
        if count < 3 or surprises[count - 1] - ways[count - 1] < self._needed:
            return False
        # Rows that share their noise repeat each other's evidence.
        sample = steps[: min(count, 100)]
        costs = [self._costs[found.row].astype(np.float64) for found in sample]
        noise = np.array(
            [row - levels_of(row, [found.move]) for row, found in zip(costs, sample, strict=True)]
        )
        noise = np.nan_to_num(noise / self.spread[rows[: len(sample)], None]).clip(-3, 3)
        independent = min(float((noise**2).sum() / ((noise.sum(axis=0) ** 2).sum() + 1e-9)), 1)
        return bool(independent * surprises[count - 1] - ways[count - 1] >= self._needed)


def _took_part(sizes: Floats, errors: Floats, least: float) -> NDArray[np.bool_]:
    """Fit a mixture of rows that stayed and rows that moved by about one size. Return which moved."""
    nobody = np.zeros(len(sizes), bool)
    if not len(sizes):
        return nobody

    def log_density(size: float) -> Floats:
        variance = errors**2 + (size / 4) ** 2
        return np.asarray(-((sizes - size) ** 2 / variance + np.log(variance)) / 2)

    weights = 1 / np.maximum(errors, np.median(errors)) ** 2
    mean = float(sizes @ weights / weights.sum())
    stayed, share, size = log_density(0), 0.5, max(2 * mean, least)
    for _ in range(30):
        moved = log_density(size) + math.log(share)
        either = np.logaddexp(moved, stayed + math.log1p(-share))
        chances = np.exp(moved - either)
        share = float(chances.mean().clip(1e-6, 1 - 1e-6))
        size = float(sizes @ (chances * weights) / (chances @ weights + 1e-12))
    if (either - stayed).sum() < 6:
        return nobody
    if (either - log_density(mean)).sum() < 3:
        return (sizes > 0) & (mean >= least)
    return np.asarray((chances > 0.9) & (sizes > 0) & (size >= least))


def _by_commit(steps: Sequence[Candidate]) -> Iterator[tuple[int, list[int]]]:
    """Gather steps at the columns that most of them allow. Noise moves a small step by a few commits."""
    if not steps:
        return
    fits = np.array([found.fit for found in steps])
    starts = np.array([found.move.start for found in steps])
    columns = starts[:, None] + np.arange(2 * REACH + 1)  # All columns here are `REACH` too high.
    shares = np.exp(fits)
    shares /= shares.sum(axis=1, keepdims=True)
    votes = np.bincount(columns.ravel(), shares.ravel())
    waiting = np.arange(len(steps))
    while len(waiting):
        column = int(votes.argmax())
        near = waiting[np.abs(starts[waiting] + REACH - column) <= REACH]
        fit = fits[near, column - starts[near]]
        # The more that changed at one commit, the likelier it is that a step next to it belongs there.
        joining = near[fit >= min(-4 - math.log(max(votes[column], 1)), fit.max())]
        yield column - REACH, joining.tolist()
        votes -= np.bincount(columns[joining].ravel(), shares[joining].ravel(), len(votes))
        waiting = np.setdiff1d(waiting, joining, assume_unique=True)


def _drift_events(
    drifts: Sequence[Candidate], steps: list[Candidate], rows: _Table
) -> tuple[list[Event], list[Candidate]]:
    """Drifts that overlap by half are one event, with the median of their ranges. Return the steps left."""
    gathered: dict[Move, list[Candidate]] = defaultdict(list)
    for found in sorted(filter(rows.is_sure, drifts), key=lambda found: -found.surprise):
        start, end = found.move
        shared = (
            other
            for other in gathered
            if 2 * (min(end, other.end) - max(start, other.start))
            >= min(end - start, other.end - other.start)
        )
        gathered[next(shared, found.move)].append(found)
    events = []
    for members in gathered.values():
        start, end = np.median([found.move for found in members], axis=0).astype(int).tolist()
        by_row = {found.row: found for found in reversed(members)}
        shifts = [
            rows.shift(row, start, end, one.window, one.before, one.after) for row, one in by_row.items()
        ]
        if len(shifts) >= MIN_FAMILY:
            # In a noisy sibling the same drift looks like stairs of about the same total height.
            rise = float(np.median([shift.after - shift.before for shift in shifts]))
            within = (found for found in steps if start < found.move.start <= end and found.row not in by_row)
            stairs = set()
            for row, group in groupby(within, lambda found: found.row):
                own = list(group)
                first, last = own[0], own[-1]
                if len(own) > 1 and 0.5 < (last.after - first.before) / (rise or math.inf) < 1.5:
                    shifts.append(
                        rows.shift(
                            row, start, end, (first.window[0], last.window[1]), first.before, last.after
                        )
                    )
                    stairs.add(row)
            steps = [
                found for found in steps if not (found.row in stairs and start < found.move.start <= end)
            ]
        events.append(Event("drift", shifts))
    return events, steps
