"""Which alert each change belongs to. Works in memory.

An alert that nobody has touched follows the evidence: its members are renewed, others join it, and it
moves with them. Once a person has set its state or written a note, it is what that person saw. It keeps
its commits, its members and their sizes, and whatever else turns up gets another alert.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from poolservice.alerts.line import Line, Span
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member, Rewrite, StoredAlert
from poolservice.store.reader import Reader
from poolservice.store.records import Project


@dataclass(eq=False)
class Draft:
    """An alert as it is being worked on."""

    alert: StoredAlert
    members: dict[int, Member] = field(default_factory=dict)  # By series.

    @property
    def worse(self) -> list[Member]:
        return [member for member in self.members.values() if member.is_shown and member.is_worse]

    def shows_any(self, members: Iterable[Member]) -> bool:
        return any((held := self.members.get(member.series_id)) and held.is_shown for member in members)


class Entry(NamedTuple):
    draft: Draft
    member: Member

    @property
    def is_touched(self) -> bool:
        return self.draft.alert.is_touched


class Ledger:
    def __init__(self, reader: Reader, project: Project, line: Line) -> None:
        self.line, self._series = line, reader.series(project)
        self._drafts: list[Draft] = []
        self._drafts_of: dict[int, list[Draft]] = defaultdict(list)  # By series.
        self._renewed: set[Member] = set()
        for alert in stored.stored_alerts(reader.connection, project):
            self._drafts.append(draft := Draft(alert))
            for member in stored.members(reader.connection, alert.id):
                self._put(draft, member)
        self._as_read = {draft: (draft.alert, dict(draft.members)) for draft in self._drafts}
        for draft in self._drafts:  # A force-push may have dropped some commits.
            dropped = [member for member in draft.members.values() if not line.causes(member)]
            self.annotate(draft, [member._replace(is_shown=False) for member in dropped])

    def entries(self, series_id: int) -> list[Entry]:
        return [Entry(draft, draft.members[series_id]) for draft in self._drafts_of.get(series_id, ())]

    def by_alert(self, machine_id: int) -> list[tuple[Draft, list[Member]]]:
        """Return one machine's members of each alert that has any."""
        found = (
            (draft, [m for m in draft.members.values() if self._series[m.series_id].machine_id == machine_id])
            for draft in self._drafts
        )
        return [(draft, members) for draft, members in found if members]

    def annotate(self, draft: Draft, members: Iterable[Member]) -> None:
        """Note that members are fixed, hidden, shown or confirmed. Only this happens to a touched alert."""
        draft.members.update((member.series_id, member) for member in members)

    def renew(self, entry: Entry, member: Member) -> None:
        """Put a better account of a change in the place of the old one."""
        assert not entry.is_touched
        entry.draft.members[member.series_id] = member
        self._renewed.add(member)

    def remove(self, entry: Entry) -> None:
        assert not entry.is_touched
        del entry.draft.members[entry.member.series_id]
        self._drafts_of[entry.member.series_id].remove(entry.draft)

    def regroup(self) -> None:
        """Let each untouched alert follow its members, and pass on those that belong elsewhere now."""
        strays: dict[tuple[str, str], list[Member]] = defaultdict(list)
        first_at: dict[tuple[str, str, str], Draft] = {}
        for draft in self._drafts:
            self._sum_up(draft)
            if draft.alert.is_touched or not (worse := draft.worse):
                continue
            older = first_at.setdefault((worse[0].verdict, draft.alert.kind, draft.alert.sha), draft)
            for member in worse if not older.shows_any(worse) else self._strays(draft):
                self.remove(Entry(draft, member))
                strays[member.verdict, member.sha].append(member)
            self._sum_up(draft)
        for members in strays.values():
            self.place(members, members)

    def place(self, members: Sequence[Member], finding: Sequence[Member]) -> None:
        """Give new members an alert. They are all or a part of a finding: what changed at one commit."""
        worse = [member for member in members if member.is_worse]
        draft = self._alert_to_join(worse or members, finding) if members else None
        if worse and not draft:
            span = self._span(worse, None)
            alert = StoredAlert(-1 - len(self._drafts), worse[0].kind, *span, True, None, time.time(), 0, [])
            self._drafts.append(draft := Draft(alert))
        if draft:
            for member in members:
                if not draft.shows_any([member]):
                    self._put(draft, member)
            self._sum_up(draft)

    def rewrites(self) -> Iterator[Rewrite]:
        for draft in self._drafts:
            alert, members = self._as_read.get(draft, (None, None))
            if (alert or draft.members) and (alert, members) != (draft.alert, draft.members):
                news = draft.alert.news if not alert or alert.news != draft.alert.news else None
                yield Rewrite(draft.alert, list(draft.members.values()), news)

    def _put(self, draft: Draft, member: Member) -> None:
        if member.series_id not in draft.members:
            self._drafts_of[member.series_id].append(draft)
        draft.members[member.series_id] = member

    def _alert_to_join(self, members: Sequence[Member], finding: Sequence[Member]) -> Draft | None:
        """Machines measure different commits, so the same cases over an overlapping range count too."""
        first, span, cases = members[0], self._span(members, None), self._cases(finding)
        for draft in self._drafts:
            alert = draft.alert
            if alert.is_touched or not self.line.overlap(alert, span) or draft.shows_any(members):
                continue
            if not (worse := draft.worse) or worse[0].verdict != (
                first.verdict if first.is_fault else "regressed"
            ):
                continue
            if (alert.kind, alert.sha) == (first.kind, span.sha):
                return draft
            if not first.is_fault and alert.kind == first.kind and cases & self._cases(worse):
                return draft
        return None

    def _cases(self, members: Iterable[Member]) -> set[tuple[bytes, str]]:
        return {(self._series[m.series_id].case_digest, self._series[m.series_id].impl) for m in members}

    def _strays(self, draft: Draft) -> list[Member]:
        """A guess that the detector did not repeat is too weak to open another alert."""
        return [
            member
            for member in draft.worse
            if (
                member.sha != draft.alert.sha
                if member.is_fault
                else (member.confirmed or member in self._renewed)
                and not self.line.overlap(member, draft.alert)
            )
        ]

    def _sum_up(self, draft: Draft) -> None:
        worse = draft.worse
        fixes = Counter(member.fixed_by for member in worse)
        is_fixed = worse and None not in fixes
        draft.alert = draft.alert._replace(
            is_shown=bool(worse),
            fixed_by=max(fixes, key=lambda sha: (fixes[sha], self.line.positions.get(sha or "", 0)))
            if is_fixed
            else None,
            size=sum(member.is_shown for member in draft.members.values()),
        )
        if worse and not draft.alert.is_touched:
            kind = Counter(member.kind for member in worse).most_common(1)[0][0]
            since, sha = self._span([member for member in worse if member.kind == kind], draft.alert.sha)
            draft.alert = draft.alert._replace(kind=kind, since=since, sha=sha)

    def _span(self, members: Collection[Member], current: str | None) -> Span:
        """Return the range that most members have, narrowed by the others.

        Faults and bisections are exact. So they outvote estimates, and hold an alert at its `current` commit.
        """
        exact = [member for member in members if member.is_fault or member.confirmed]
        voters = [member for member in exact if member.sha == current] or exact or members
        votes = Counter(Span(member.since, member.sha) for member in voters)
        span, *others = sorted(votes, key=lambda span: (-votes[span], span.sha != current))
        for other in others if next(iter(members)).kind == "step" else ():
            if self.line.overlap(span, other):
                since = max(span, other, key=lambda one: self.line.causes(one).start).since
                span = Span(since, min(span.sha, other.sha, key=self.line.positions.__getitem__))
        return span
