"""Run the detector on one machine, say what may have caused each change, and see which have come back."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from poolservice.alert_format import Cause, Kind
from poolservice.alerts.timeline import Axes, Timeline
from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.analysis.levels import came_back, contrast, windows
from poolservice.analysis.segments import noise_of
from poolservice.analysis.steps import keeps_flipping
from poolservice.analysis.survey import MIN_FAMILY, Event, Shift, survey
from poolservice.store.alerts import Member, Scan

_MOST_FAMILIES = 300
_CONTROLS_READ = 200  # Enough for the median control.
_WORTH_SAYING, _EXCUSES = 0.2, 0.5  # The control's move, as a share of the case's.
_FAINT = 4  # In standard deviations. So small a step comes back only together with its siblings.
_RECENT = 20


class Finding(NamedTuple):
    kind: Kind
    members: list[Member]


class _Rise(NamedTuple):
    """A member on the timeline, in log costs."""

    row: int
    first_new: int
    before: float
    after: float


class Scanner:
    def __init__(self, timeline: Timeline, axes: Axes, pause: Callable[[], None]) -> None:
        timeline.load(pause)
        self.timeline, self._pause = timeline, pause
        self._subjects = np.flatnonzero(timeline.is_subject)
        ids = timeline.ids[self._subjects]
        families = axes.index.families(axes.mask(ids), MIN_FAMILY, _MOST_FAMILIES)
        found = survey(timeline.costs[self._subjects], families, len(axes.ids), pause)
        self._spread = np.full(len(timeline.ids), 0.01)
        self._spread[self._subjects[~found.is_short]] = found.spread[~found.is_short]
        counts = int(found.is_short.sum()), int(found.is_noisy.sum())
        self.scan = Scan(
            timeline.machine_id, timeline.digest, timeline.commits, *counts, ids.astype("<i4").tobytes()
        )

        events = [
            Event(kind, [shift._replace(row=int(self._subjects[shift.row])) for shift in shifts])
            for kind, shifts in found.events
        ]
        self._rises = defaultdict(list)
        for shift in (shift for event in events for shift in event.shifts if shift.after > shift.before):
            self._rises[shift.row].append(shift.last_old + 1)
        self.findings = [Finding(event.kind, self._members(event)) for event in events]

    def look_again(self, kind: Kind, members: Sequence[Member]) -> list[Member]:
        """Bring an alert's members up to date, whether or not the detector found them this time.

        It takes less to keep an alert than to raise one, so none comes and goes with the noise.
        """
        self._pause()
        placed = [self._place(member) for member in members]
        returns = self._returns([rise for rise in placed if rise and rise.after > rise.before])
        updated = []
        for member, rise in zip(members, placed, strict=True):
            row, columns = (
                self.timeline.rows.get(member.series_id),
                self.timeline.columns(member.since, member.sha),
            )
            if row is None or columns is None:
                updated.append(member._replace(is_shown=False))
                continue
            back = returns.get(rise) if rise else self._first_time(member, row, columns[1])
            fixed_by = None if back is None else self.timeline.shas[back]
            if self.timeline.is_out_of_sight(columns[0]):
                updated.append(member._replace(is_shown=True, fixed_by=member.fixed_by or fixed_by))
                continue
            before = self._value(rise.row, rise.before) if rise and member.before is None else member.before
            holds = member.confirmed or (rise is not None and self._holds(kind, rise, columns[0], back))
            updated.append(member._replace(is_shown=bool(holds), fixed_by=fixed_by, before=before))
        return updated

    def _members(self, event: Event) -> list[Member]:
        self._pause()
        timeline = self.timeline
        returns = self._returns(
            [_Rise(s.row, s.first_new, s.before, s.after) for s in event.shifts if s.after > s.before]
        )
        spans = defaultdict(list)
        for shift in event.shifts:
            spans[shift.last_old, shift.first_new].append(shift.row)
        new_versions = {
            row for span, rows in spans.items() for row in timeline.with_new_versions(rows, *span)
        }
        members = []
        for shift, control in zip(event.shifts, self._control_moves(event.shifts).tolist(), strict=True):
            size, sign = shift.after - shift.before, timeline.signs[shift.row]
            cause: Cause = "machine" if control / size >= _EXCUSES else "commit"
            back = returns.get(_Rise(shift.row, shift.first_new, shift.before, shift.after))
            member = Member(
                series_id=timeline.series[shift.row].id,
                since=timeline.shas[shift.last_old],
                sha=timeline.shas[shift.first_new],
                verdict="regressed" if size > 0 else "improved",
                ratio=math.exp(sign * size),
                before=self._value(shift.row, shift.before),
                cause="versions" if shift.row in new_versions else cause,
                control_ratio=math.exp(sign * control) if control / size >= _WORTH_SAYING else None,
                fixed_by=None if back is None else timeline.shas[back],
            )
            members.append(member)
        return members

    def _control_moves(self, shifts: Sequence[Shift]) -> Floats:
        """Return how far torch moved with each shift: on its case, or else on the median case."""
        timeline, moves = self.timeline, np.zeros(len(shifts))
        if not timeline.controls:
            return moves

        def measure(rows: Sequence[int], around: Sequence[Shift]) -> tuple[Floats, Floats]:
            old = [(max(s.window[0], s.last_old - _RECENT), s.last_old + 1) for s in around]
            new = [
                (s.first_new, max(min(s.window[1], s.first_new + _RECENT), s.first_new + 1)) for s in around
            ]
            before, after, error = contrast(
                windows(timeline.costs, rows, old), windows(timeline.costs, rows, new)
            )
            return after - before, error

        rows = list(timeline.controls.values())[:: -(-len(timeline.controls) // _CONTROLS_READ)]
        usual = Counter(shift._replace(row=0, before=0, after=0) for shift in shifts).most_common(1)[0][0]
        sizes, errors = measure(rows, [usual] * len(rows))
        overall, error = padded.medians(np.array([sizes, errors]))
        if abs(overall) > 3 * error / math.sqrt(len(rows)):
            moves[:] = overall
        own = {at: timeline.controls.get(timeline.series[s.row].case_digest) for at, s in enumerate(shifts)}
        if paired := {at: row for at, row in own.items() if row is not None}:
            places = list(paired)
            sizes, errors = measure(list(paired.values()), [shifts[at] for at in places])
            moves[places] = np.where(np.abs(sizes - moves[places]) > 3 * errors, sizes, moves[places])
        return moves

    def _returns(self, rises: Sequence[_Rise]) -> dict[_Rise, int]:
        """Return the column at which each rise ended, for those that did."""
        costs, returns, faint = self.timeline.costs, {}, []
        for rise in rises:
            start, spread = rise.first_new + 1, float(self._spread[rise.row])
            stops = sorted(stop - start for stop in self._rises.get(rise.row, ()) if stop > start)
            back = came_back(
                costs[rise.row, start:].astype(np.float64), rise.before, rise.after, spread, stops
            )
            if back is not None:
                returns[rise] = start + back
            elif rise.after - rise.before < _FAINT * spread:
                faint.append(rise)
        if len(faint) >= MIN_FAMILY:
            rows, columns, before, after = (np.array(field) for field in zip(*faint, strict=True))
            mean = padded.medians((costs[rows] - before[:, None]).T)
            start, spread = (
                int(np.median(columns)) + 1,
                float(noise_of(padded.closed_up(mean[None])[0], 1e-3)[0]),
            )
            stops = sorted(
                {stop - start for row in rows for stop in self._rises.get(row, ()) if stop > start}
            )
            back = came_back(mean[start:], 0, float(np.median(after - before)), spread, stops)
            returns |= {} if back is None else dict.fromkeys(faint, start + back)
        return returns

    def _place(self, member: Member) -> _Rise | None:
        row, columns = (
            self.timeline.rows.get(member.series_id),
            self.timeline.columns(member.since, member.sha),
        )
        if row is None or columns is None or member.ratio is None:
            return None
        sign = int(self.timeline.signs[row])
        if member.before is not None:
            before = sign * math.log(member.before)
        elif len(earlier := self._known(row, 0, columns[0] + 1)):
            before = padded.median(earlier[-3:])
        else:
            return None
        return _Rise(row, columns[1], before, before + sign * math.log(member.ratio))

    def _holds(self, kind: Kind, rise: _Rise, last_old: int, back: int | None) -> bool:
        old, new = (
            self._known(rise.row, 0, last_old + 1)[-_RECENT:],
            self._known(rise.row, rise.first_new, back),
        )
        if not len(old) or len(new) < (2 if kind == "step" else 1):
            return False
        size, middle = rise.after - rise.before, (rise.before + rise.after) / 2
        if (
            abs(size) < _FAINT * self._spread[rise.row]
            and keeps_flipping(self._known(rise.row, 0, None)[None])[0]
        ):
            return False  # It was the first long stay at the series' other level.
        # Few values decide for a clear step, so that a change before or after it does not count.
        count = int(np.clip((6 * self._spread[rise.row] / size) ** 2, 3, _RECENT))
        return (
            (padded.median(old[-count:]) - middle) * size < 0 < (padded.median(new[:count]) - middle) * size
        )

    def _first_time(self, member: Member, row: int, first_new: int) -> int | None:
        """A wrong or failed case is back as soon as it has a time."""
        timed = np.flatnonzero(~np.isnan(self.timeline.costs[row, first_new + 1 :]))
        return first_new + 1 + int(timed[0]) if member.ratio is None and len(timed) else None

    def _known(self, row: int, start: int, end: int | None) -> np.ndarray:
        values = self.timeline.costs[row, start:end]
        return np.asarray(values[~np.isnan(values)])

    def _value(self, row: int, cost: float) -> float:
        return math.exp(self.timeline.signs[row] * cost)
