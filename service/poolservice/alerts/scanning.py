"""Run the detector on one machine, and say what may have caused each change."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from poolservice.alert_format import Cause
from poolservice.alerts.following import Follower
from poolservice.alerts.timeline import Axes
from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.analysis.levels import contrast, windows
from poolservice.analysis.survey import MIN_FAMILY, Event, Shift, survey
from poolservice.store.alerts import Member, Scan

_MOST_FAMILIES = 300
_CONTROLS_READ = 200  # Enough for the median control.
_WORTH_SAYING, _EXCUSES = 0.2, 0.5  # The control's move, as a share of the case's.
_RECENT = 20


class Scanner:
    def __init__(
        self, follower: Follower, known: Sequence[Member], axes: Axes, pause: Callable[[], None]
    ) -> None:
        self.timeline = timeline = follower.timeline
        subjects = np.flatnonzero(timeline.is_subject)
        ids = timeline.ids[subjects]
        families = axes.index.families(axes.mask(ids), MIN_FAMILY, _MOST_FAMILIES)
        found = survey(follower.costs_without(known, subjects), families, len(axes.ids), pause)
        counts = int(found.is_short.sum()), int(found.is_noisy.sum())
        self.scan = Scan(timeline.machine_id, timeline.digest, *counts, ids.astype("<i4").tobytes())
        self.findings = []  # For each commit, the series that changed there.
        for kind, shifts in found.events:
            pause()
            event = Event(kind, [shift._replace(row=int(subjects[shift.row])) for shift in shifts])
            self.findings.append(follower.with_fixes(self._members(event)))

    def _members(self, event: Event) -> list[Member]:
        timeline = self.timeline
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
            member = Member(
                series_id=timeline.series[shift.row].id,
                since=timeline.shas[shift.last_old],
                sha=timeline.shas[shift.first_new],
                verdict="regressed" if size > 0 else "improved",
                ratio=math.exp(sign * size),
                before=timeline.value(shift.row, shift.before),
                cause="versions" if shift.row in new_versions else cause,
                control_ratio=math.exp(sign * control) if control / size >= _WORTH_SAYING else None,
                kind=event.kind,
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
