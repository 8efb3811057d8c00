"""Turn a stored alert into its document: the cases, what they share, and the sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any

import numpy as np

from poolservice.alert_format import Alert, AlertCase, AlertEvent, Cause, Coverage
from poolservice.alerts.line import Line, Span
from poolservice.alerts.timeline import axes_in, version_changes
from poolservice.catalog import Catalog
from poolservice.compare.phrases import counted, group_of, version_notes
from poolservice.comparison import Group
from poolservice.measurements import format_change, format_params, format_worst
from poolservice.run_format import LEAST_SAMPLE
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member, StoredAlert
from poolservice.store.reader import Reader

_NOT_THE_COMMIT = {"machine": "The torch control moved too", "versions": "A driver or library changed there"}


class Describer:
    def __init__(self, reader: Reader, catalog: Catalog) -> None:
        self._reader, self.catalog, self.line = reader, catalog, Line(catalog)
        self._series = reader.series(catalog.project)
        scans = stored.scans(reader.connection, catalog.project).values()
        self._subjects = np.frombuffer(b"".join(scan.subjects for scan in scans), "<i4")
        short = sum(scan.too_little_data for scan in scans)
        noisy = sum(scan.noisy for scan in scans)
        self.coverage = Coverage(watched=len(self._subjects) - short, too_little_data=short, noisy=noisy)

    def shown_alerts(self) -> list[StoredAlert]:
        """Return the alerts that are not hidden, the newest commit first."""
        every = stored.stored_alerts(self._reader.connection, self.catalog.project)
        shown = [alert for alert in every if alert.is_shown]
        return sorted(shown, key=lambda alert: (-self.line.positions.get(alert.sha, -1), alert.id))

    def members(self, alert: StoredAlert) -> list[Member]:
        return [member for member in stored.members(self._reader.connection, alert.id) if member.is_shown]

    def describe(self, alert: StoredAlert, most_cases: int | None) -> Alert:
        members = sorted(self.members(alert), key=lambda member: member.rank)
        worse = [member for member in members if member.is_worse]
        is_confirmed = any(member.confirmed for member in worse)
        causes = Counter(member.cause for member in worse)
        cause: Cause = "commit"
        if not is_confirmed and causes["commit"] * 2 < len(worse):
            cause = "versions" if causes["versions"] else "machine"
        groups, versions = self._groups(worse), self._changed_versions(worse)
        return Alert(
            id=alert.id,
            project=self.catalog.project.name,
            kind=alert.kind,
            state=alert.state,
            hidden=not alert.is_shown,
            version=alert.version(members),
            commit=self.catalog.revision(alert.sha),
            base=self.catalog.revision(alert.since),
            commits=self._commits(alert),
            cause=cause,
            confirmed=is_confirmed,
            headline=self._headline(alert, worse, groups, cause),
            notes=[*version_notes(versions), *self._notes(alert, members, worse, cause)],
            groups=groups,
            changed_versions=versions,
            summary=Counter(member.verdict for member in members),
            fixed_by=self.catalog.revision(alert.fixed_by) if alert.fixed_by else None,
            created=datetime.fromtimestamp(alert.created, UTC),
            note=next((event.note for event in reversed(alert.events) if event.note), None),
            events=[AlertEvent.model_validate(event._asdict()) for event in alert.events],
            cases=list(map(self._case, members[:most_cases])),
        )

    def _case(self, member: Member) -> AlertCase:
        series = self._series[member.series_id]
        machine = self.catalog.machines[series.machine_id]
        after = member.before and member.ratio and member.before * member.ratio
        base_value, head_value = (0.0 if _is_zero(value) else value for value in (member.before, after))
        fields: dict[str, Any] = series._asdict() | member._asdict() | {"ratio": _ratio(member)}
        return AlertCase(
            **fields,
            machine=machine.name,
            device=machine.device,
            base_value=base_value,
            head_value=head_value,
            base_sha=member.since,
            head_sha=member.sha,
        )

    def _commits(self, alert: StoredAlert) -> int | None:
        """Count along first parents, which an imported history may lack."""
        most = self.line.positions.get(alert.sha, 0) - self.line.positions.get(alert.since, 0)
        for count, sha in zip(range(most + 1), self.catalog.graph.first_parents(alert.sha), strict=False):
            if sha == alert.since:
                return count
        return None

    def _groups(self, worse: Sequence[Member]) -> list[Group]:
        if len(worse) < 2:
            return []
        axes = axes_in(self._reader, self.catalog)
        flagged = axes.mask([member.series_id for member in worse])
        by_series = {member.series_id: 1 if member.is_fault else member.size for member in worse}
        sizes = np.array([by_series[series_id] for series_id in axes.ids[flagged].tolist()])
        found = axes.index.explain(flagged, axes.mask(self._subjects) & ~flagged, sizes)
        return [group_of(worse[0].verdict, values, count, len(worse)) for values, count in found]

    def _changed_versions(self, worse: Sequence[Member]) -> dict[str, tuple[str | None, str | None]]:
        changed: dict[str, tuple[str | None, str | None]] = {}
        spans = defaultdict(list)
        for member in (member for member in worse if member.cause == "versions"):
            spans[self._series[member.series_id].machine_id, member.since, member.sha].append(
                member.series_id
            )
        for (machine_id, *shas), series_ids in sorted(spans.items()):
            old, new = (self.catalog.singles[machine_id].get(sha) for sha in shas)
            for found in version_changes(self._reader, series_ids, old, new) if old and new else ():
                changed |= found
        return changed

    def _headline(
        self, alert: StoredAlert, worse: Sequence[Member], groups: Sequence[Group], cause: Cause
    ) -> str:
        if alert.sha not in self.line.positions and not worse:
            return f"Its commit, {alert.sha[:7]}, is no longer on {self.catalog.default_branch}."
        if not worse:
            return "No series shows this change any more."
        clauses = []
        for verdict, count in Counter(member.verdict for member in worse).items():
            worst = next(member for member in worse if member.verdict == verdict)
            series = self._series[worst.series_id]
            who = (
                counted(count, "case")
                if len(worse) > 1
                else f"{series.name} {format_params(series.params)}".strip()
            )
            what = {"wrong": "went wrong", "failed": "failed"}.get(verdict, "regressed")
            size = f" ({format_worst(ratio, count)})" if (ratio := _ratio(worst)) else ""
            clauses.append(f"{who} {'drifted' if alert.kind == 'drift' else what}{size}")
        span, commits = f"{alert.since[:7]}..{alert.sha[:7]}", self._commits(alert)
        if alert.kind == "drift":
            where = f"over the {commits:,} commits {span}" if commits else f"over {span}"
        else:
            where = (
                f"in one of the {commits:,} commits {span}" if (commits or 1) > 1 else f"at {alert.sha[:7]}"
            )
        shared = "".join(f": {group.text}" for group in groups if group.count == len(worse))
        excuse = (
            f" {_NOT_THE_COMMIT[cause]}, so the commit may not be the cause." if cause != "commit" else ""
        )
        return f"{' and '.join(clauses)} {where}{shared}.{excuse}"

    def _notes(
        self, alert: StoredAlert, members: Sequence[Member], worse: Sequence[Member], cause: Cause
    ) -> Iterator[str]:
        if controls := [member.control_ratio for member in worse if member.control_ratio]:
            size = format_change(median(controls))
            moved = f"torch moved along with {counted(len(controls), 'case')}, by {size}"
            if cause == "machine":
                yield f"{moved}: the machine changed."
            else:
                yield (
                    f"{moved}."
                    if cause == "versions"
                    else f"{moved}, which does not explain all of the change."
                )
        if confirmed := sum(member.confirmed for member in worse):
            yield f"Paired measurement confirmed {counted(confirmed, 'case')}."
        narrowed = Counter(
            Span(m.since, m.sha) for m in worse if m.confirmed and m[1:3] != (alert.since, alert.sha)
        )
        for (since, sha), count in narrowed.items():
            yield f"Bisection puts {counted(count, 'case')} in {since[:7]}..{sha[:7]}."
        if unproven := sum(member.is_reported and not member.confirmed for member in worse):
            yield f"{counted(unproven, 'case')} could not be measured in pairs, and may be noise."
        if (self._commits(alert) is None) and alert.kind == "step" and worse:
            yield f"The commit measured before was {alert.since[:7]}. Others may lie in between."
        if improved := len(members) - len(worse):
            yield f"{counted(improved, 'case')} improved there."
        again = "Working again" if all(member.is_fault for member in worse) else "Back at the old level"
        if alert.fixed_by:
            yield f"{again} since {alert.fixed_by[:7]}."
        elif back := sum(member.fixed_by is not None for member in worse):
            yield f"{again}: {back:,} of {counted(len(worse), 'case')}."


def _is_zero(value: float | None) -> bool:
    return value is not None and value < 2 * LEAST_SAMPLE


def _ratio(member: Member) -> float | None:
    """A count that rose from 0, or fell to it, has no ratio."""
    if member.before and member.ratio and (_is_zero(member.before) or _is_zero(member.before * member.ratio)):
        return None
    return member.ratio
