"""The wrong and failed cases of one machine on the default branch. They need no statistics."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import get_args

import numpy as np

from poolservice.alert_format import Fault
from poolservice.alerts.timeline import Timeline
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader


class Faults:
    """Its tables have a row for each series with a fault or an alert for one, and a column a commit."""

    def __init__(
        self, reader: Reader, timeline: Timeline, alerted: Collection[int], pause: Callable[[], None]
    ) -> None:
        self._timeline, self._line = timeline, timeline.line
        self._shas = list(timeline.checked)
        self._places = np.array([self._line.positions[sha] for sha in self._shas])
        found = stored.faults(
            reader.connection, [run_id for ids in timeline.checked.values() for run_id in ids]
        )
        faulty = {series_id for ids in found.values() for series_id in ids}
        ids = np.intersect1d(timeline.ids, [*faulty, *alerted]).astype(np.int64)
        self._rows = {series_id: row for row, series_id in enumerate(ids.tolist())}
        self._works = np.zeros((len(ids), len(self._shas)), bool)
        self._has = {fault: np.zeros_like(self._works) for fault in get_args(Fault)}
        for column, run_ids in enumerate(timeline.checked.values() if len(ids) else ()):
            pause()
            medians = reader.medians_by_run(run_ids)
            for run_id in run_ids:  # The latest run decides, but no rerun undoes a wrong answer.
                self._works[np.isin(ids, medians[run_id]["series"]), column] = True
                for fault, has in self._has.items():
                    hit = np.isin(ids, found.get((run_id, fault), []))
                    has[hit, column], self._works[hit, column] = True, False
        self._works &= ~self._has["wrong"]

    def findings(self) -> list[list[Member]]:
        """Return the faults by their kind and their first commit, the oldest first."""
        found = defaultdict(list)
        for fault in self._has:
            for series_id in self._rows:
                for member in self._faults_of(series_id, fault):
                    found[self._line.positions[member.sha], fault].append(member)
        return [found[key] for key in sorted(found)]

    def review(self, member: Member) -> Member:
        row, place = self._rows.get(member.series_id), self._line.positions.get(member.sha)
        if row is None or place is None:
            return member._replace(is_shown=False)
        column = int(self._places.searchsorted(place))
        is_measured = self._shas[column : column + 1] == [member.sha]
        is_there = is_measured and bool(self._has[member.verdict][row, column])
        # A run that worked before a fault was reported there is no rerun.
        end = self._first_working(row, column + (is_measured and member.is_reported and not is_there))
        fixed_by = None if end is None else self._shas[end]
        if self._timeline.is_out_of_sight(member):
            return member._replace(is_shown=True, fixed_by=member.fixed_by or fixed_by)
        return member._replace(is_shown=is_there or member.is_reported, fixed_by=fixed_by)

    def _faults_of(self, series_id: int, fault: Fault) -> Iterator[Member]:
        row, end = self._rows[series_id], -1
        for column in np.flatnonzero(self._has[fault][row]).tolist():
            if column <= end:
                continue
            worked = np.flatnonzero(self._works[row, :column])
            # A case that never worked is blamed on the commit where it first appears.
            since = self._places[worked[-1]] if len(worked) else max(self._places[column] - 1, 0)
            member = Member(series_id, self._line.shas[since], self._shas[column], fault, None, None)
            if (found := self._first_working(row, column)) is None:
                yield member
                return
            yield member._replace(fixed_by=self._shas[end := found])

    def _first_working(self, row: int, start: int) -> int | None:
        later = np.flatnonzero(self._works[row, start:])
        return start + int(later[0]) if len(later) else None
