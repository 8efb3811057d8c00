"""What a machine's history says of a known step or drift: whether it holds, is fixed, or has more on top."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolservice.alerts.timeline import Timeline
from poolservice.analysis import padded
from poolservice.analysis.certainty import REACH
from poolservice.analysis.changes import DEFAULTS, PLAIN_STEP
from poolservice.analysis.judgement import Floats
from poolservice.analysis.levels import SAME_SIZE, came_back, place_of_step, stays_back, values_to_tell
from poolservice.analysis.segments import noise_of
from poolservice.analysis.steps import MIN_AFTER, keeps_flipping
from poolservice.analysis.survey import MIN_FAMILY
from poolservice.store.alerts import Member

_FAINT = 4  # Standard deviations. A lower step may be fixed only together with its siblings.
_RECENT = 20
_SHORT, _USUAL_SPREAD = 12, 0.01  # In fewer values, the changes themselves would pass for noise.


class _Step(NamedTuple):
    """A member on the timeline. Places are columns, and levels are log costs."""

    row: int
    last_old: int
    first_new: int
    before: float
    after: float

    @property
    def height(self) -> float:
        return self.after - self.before


class Follower:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._spreads: dict[int, float] = {}

    def review(self, members: Sequence[Member], is_touched: bool) -> list[Member]:
        """Bring one alert's members up to date, whether or not the detector finds them again.

        It takes less to keep an alert than to raise one, so none comes and goes with the noise.
        """
        timeline, reviewed = self.timeline, []
        for old, member in zip(members, self.with_fixes(members), strict=True):
            step = self._step(member)
            if member.series_id not in timeline.rows or member.sha not in timeline.line.positions:
                reviewed.append(old._replace(is_shown=False))
            elif timeline.is_out_of_sight(member):
                reviewed.append(member._replace(is_shown=True, fixed_by=old.fixed_by or member.fixed_by))
            else:
                holds = member.is_reported or (step is not None and self._holds(member, step, is_touched))
                if step and (member.is_reported or member.before is None):
                    member = member._replace(before=timeline.value(step.row, step.before))
                reviewed.append(member._replace(is_shown=holds))
        return reviewed

    def with_fixes(self, members: Sequence[Member]) -> list[Member]:
        """Say of each member of one alert or finding at which commit it was back at its old level."""
        steps = [self._step(member) if member.is_worse else None for member in members]
        faint = [step for step in steps if step and step.height < _FAINT * self._spread(step.row)]
        shared = self._back_together(faint) if len(faint) >= MIN_FAMILY else None
        together = dict.fromkeys(faint, shared) if shared else {}
        ends = [
            step and (together.get(step) or self._back(member, step))
            for member, step in zip(members, steps, strict=True)
        ]
        return [
            member._replace(fixed_by=self.timeline.shas[end] if end else None)
            for member, end in zip(members, ends, strict=True)
        ]

    def costs_without(self, members: Sequence[Member], rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """Return these rows of the timeline, with a gap for each regression that is over.

        The detector would take its values for the series' noise, and be slow to see the next one.
        """
        costs = self.timeline.costs[rows]
        places = {row: place for place, row in enumerate(rows.tolist())}
        for member in members:
            if member.is_shown and member.fixed_by and (step := self._step(member)) and step.row in places:
                end = self.timeline.column_from(member.fixed_by)
                if len(self._known(step.row, end, None)) >= values_to_tell(
                    step.height, self._spread(step.row)
                ):
                    costs[places[step.row], step.last_old + 1 : end] = np.nan
        return costs

    def may_be_one_change(self, old: Member, new: Member) -> bool:
        """Whether two changes are close together, and the new one spans the middle of the old one."""
        first, second = self._step(old), self._step(new)
        if not (first and second):
            return False
        between = self._known(first.row, *sorted((first.first_new, second.first_new)))
        middle = first.before + first.height / 2
        return len(between) <= REACH and (second.before - middle) * (second.after - middle) < 0

    def has_later_step(self, known: Sequence[Member], new: Member) -> bool:
        """Whether the detector took a known step and a later one for one, as it does when they are close."""
        rest = self.beyond(known, new) if new.kind == "step" and known[-1].is_shown else None
        causes = self.timeline.line.causes
        return rest is not None and causes(rest).start >= causes(known[-1]).stop

    def beyond(self, known: Sequence[Member], new: Member) -> Member | None:
        """Return the part of a regression that the known ones do not account for, if there is any."""
        whole, rest = self._step(new), new.on_top_of(known)
        assert whole
        if not new.is_worse or rest.size <= max(SAME_SIZE, 3 * self._spread(whole.row)):
            return None
        positions = self.timeline.line.positions
        if new.kind == "step":
            rest = self._located(rest, whole, list(filter(None, map(self._step, known))))
        elif positions[known[-1].sha] < positions[new.sha]:
            rest = rest._replace(since=known[-1].sha)
        earlier = sum(member.size for member in known if positions[member.sha] <= positions[rest.sha])
        rest = rest._replace(before=self.timeline.value(whole.row, whole.before + earlier))
        return self.with_fixes([rest])[0]

    def _located(self, rest: Member, whole: _Step, known: Sequence[_Step]) -> Member:
        """Take the known steps out of the values around them. The step that remains is the rest's."""
        measured = np.flatnonzero(~np.isnan(self.timeline.costs[whole.row]))
        places = measured.searchsorted([step.first_new for step in (whole, *known)])
        columns = measured[max(places.min() - MIN_AFTER, 0) : places.max() + MIN_AFTER + 1]
        costs = self.timeline.costs[whole.row, columns] - whole.before
        for step in known:
            costs = costs - np.interp(columns, [step.last_old, step.first_new], [0, step.height])
        place = place_of_step(costs, rest.size)
        return rest._replace(
            since=self.timeline.shas[columns[place - 1]], sha=self.timeline.shas[columns[place]]
        )

    def _back(self, member: Member, step: _Step) -> int | None:
        """A fix stays a fix while the values after it bear it out, whatever comes later."""
        costs, spread = self.timeline.costs[step.row].astype(np.float64), self._spread(step.row)
        found = came_back(costs[step.first_new + 1 :], step.before, step.after, spread)
        ends = [] if found is None else [step.first_new + 1 + found]
        if member.fixed_by in self.timeline.line.positions:
            end = self.timeline.column_from(member.fixed_by)
            if end > step.first_new and stays_back(
                self._known(step.row, end, None), step.before, step.after, spread
            ):
                ends.append(end)
        return min(ends, default=None)

    def _back_together(self, steps: Sequence[_Step]) -> int | None:
        rows, _, columns, before, after = (np.array(field) for field in zip(*steps, strict=True))
        middle = padded.medians((self.timeline.costs[rows] - before[:, None]).T)
        start = int(np.median(columns)) + 1
        found = came_back(middle[start:], 0, float(np.median(after - before)), _spread_of(middle))
        return None if found is None else start + found

    def _holds(self, member: Member, step: _Step, is_touched: bool) -> bool:
        end = self.timeline.column_from(member.fixed_by) if member.fixed_by else None
        old, new = self._known(step.row, 0, step.last_old + 1), self._known(step.row, step.first_new, end)
        if not len(old) or len(new) < (2 if member.kind == "step" else 1):
            return False
        height = abs(step.height) / self._spread(step.row)
        if height < _FAINT and keeps_flipping(self._known(step.row, 0, None)[None])[0]:
            return False  # It was the first long stay at the series' other level.
        # Few values decide for a clear step, so that a change before or after it does not count.
        count = int(np.clip((6 / height) ** 2, 3, _RECENT))
        if is_touched and member.kind == "step" and height >= PLAIN_STEP:
            count = 1  # What a person said of one commit must not pass to its neighbour.
        middle = step.before + step.height / 2
        sides = ((padded.median(values) - middle) * step.height for values in (old[-count:], new[:count]))
        return next(sides) < 0 < next(sides)

    def _step(self, member: Member) -> _Step | None:
        timeline = self.timeline
        row, columns = timeline.rows.get(member.series_id), timeline.columns(member)
        if row is None or columns is None or member.ratio is None:
            return None
        sign = int(timeline.signs[row])
        height, earlier = sign * math.log(member.ratio), self._known(row, 0, columns[0] + 1)
        if member.before is not None:
            before = sign * math.log(member.before)
        elif len(earlier):
            before = padded.median(earlier[-3:])
        else:
            return None
        if member.is_reported and len(earlier) and len(later := self._known(row, columns[1], None)):
            # Right after another change, such as a speed-up that it reverts, one value is the level.
            error, last_error = (abs(later[0] - height - level) for level in (before, earlier[-1]))
            if last_error < error - height / 2:
                before = float(earlier[-1])
        return _Step(row, *columns, before, before + height)

    def _spread(self, row: int) -> float:
        if row not in self._spreads:
            self._spreads[row] = _spread_of(self._known(row, 0, None))
        return self._spreads[row]

    def _known(self, row: int, start: int, end: int | None) -> Floats:
        values = self.timeline.costs[row, start:end]
        return np.asarray(values[~np.isnan(values)], np.float64)


def _spread_of(costs: Floats) -> float:
    values = costs[~np.isnan(costs)]
    if len(values) < 2:
        return _USUAL_SPREAD
    spread = float(noise_of(values[None], DEFAULTS.least_noise)[0])
    return spread if len(values) >= _SHORT else min(spread, _USUAL_SPREAD)
