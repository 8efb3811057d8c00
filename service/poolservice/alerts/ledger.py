"""Which alert each change belongs to, so that one change never alerts twice. Works in memory.

A change is known by its series and its range of commits, not by its alert. So it keeps its alert, and with
that its state and notes, when more data moves it to another commit.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from poolservice.alert_format import Kind
from poolservice.alerts.scanning import Finding, Scanner
from poolservice.analysis.judgement import RULED_OUT
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member, Rewrite, StoredAlert, StoredEvent
from poolservice.store.reader import Reader
from poolservice.store.records import Project

Span = tuple[str, str]  # The last good commit and the first bad one.


@dataclass(eq=False)
class Draft:
    """An alert as it is being worked on."""

    alert: StoredAlert
    members: dict[int, Member] = field(default_factory=dict)  # By series.
    inherited: list[StoredEvent] = field(default_factory=list)
    is_news: bool = False
    is_changed: bool = False

    def put(self, member: Member) -> None:
        self.is_changed |= self.members.get(member.series_id) != member
        self.members[member.series_id] = member

    def take(self, series_id: int) -> None:
        self.is_changed |= self.members.pop(series_id, None) is not None

    @property
    def worse(self) -> list[Member]:
        return [member for member in self.members.values() if member.is_shown and member.is_worse]


class Ledger:
    def __init__(self, reader: Reader, project: Project, positions: dict[str, int]) -> None:
        self._positions, self._series = positions, reader.series(project)
        self.drafts = [
            Draft(alert, {member.series_id: member for member in stored.members(reader.connection, alert.id)})
            for alert in stored.stored_alerts(reader.connection, project)
        ]

    def add_scan(self, scanner: Scanner) -> list[Draft]:
        """Take in what the detector says of one machine. Return the alerts that this created."""
        machine_id, count = scanner.timeline.machine_id, len(self.drafts)
        known: dict[int, list[tuple[Draft, Member]]] = defaultdict(list)
        for draft in self.drafts:
            own = [m for m in draft.members.values() if self._series[m.series_id].machine_id == machine_id]
            for member in scanner.look_again(draft.alert.kind, own) if own else ():
                draft.put(member)
                known[member.series_id].append((draft, member))

        found: dict[int, list[Member]] = defaultdict(list)
        for member in (member for finding in scanner.findings for member in finding.members):
            found[member.series_id].append(member)
        plans = [self._replace_known(finding, known, found, scanner) for finding in scanner.findings]
        taken: set[Draft] = set()
        for finding, sources in sorted(plans, key=lambda plan: -sum(m.is_worse for m in plan[0].members)):
            if finding.members and (target := self._place(finding, sources, taken, machine_id)):
                taken.add(target)
        return self.drafts[count:]

    def confirm(self, members: Sequence[Member]) -> tuple[Draft, bool, bool]:
        """Take in members with one range. Return their alert, and whether any is new or newly confirmed."""
        sources: Counter[Draft] = Counter()
        fresh, is_new = [], False
        nearby = [
            draft
            for draft in self.drafts
            if not draft.members.keys().isdisjoint(m.series_id for m in members)
        ]
        was_confirmed = True
        for member in members:
            held = ((draft, draft.members.get(member.series_id)) for draft in nearby)
            same = [
                (d, old)
                for d, old in held
                if old and old.verdict == member.verdict and self._overlap(old, member)
            ]
            sources.update(draft for draft, _ in same)
            is_new |= not any(old.is_shown or old.confirmed for _, old in same)
            confirmed = [old for _, old in same if old.confirmed]
            was_confirmed &= bool(confirmed)
            if all(self._width(member) < self._width(old) for old in confirmed):
                fresh.append(member)
                for draft, old in same:
                    if draft.alert.kind == "step" or old.confirmed:
                        draft.take(member.series_id)
        machine_id = self._series[members[0].series_id].machine_id
        target = self._place(Finding("step", fresh), sources, set(), machine_id) if fresh else None
        target = target or sources.most_common(1)[0][0]
        target.is_news = is_new and target.alert.id < 0
        return target, is_new, not was_confirmed

    def rewrites(self) -> Iterator[Rewrite]:
        for draft in self.drafts:
            if draft.is_changed:
                self._sum_up(draft)
                is_news = draft.is_news and draft.alert.is_shown and not draft.alert.fixed_by
                yield Rewrite(draft.alert, list(draft.members.values()), draft.inherited, is_news)

    def _replace_known(
        self,
        finding: Finding,
        known: dict[int, list[tuple[Draft, Member]]],
        found: dict[int, list[Member]],
        scanner: Scanner,
    ) -> tuple[Finding, Counter[Draft]]:
        """Take the stored members that a finding renews out of their alerts, and count those alerts."""
        members, sources = [], Counter[Draft]()
        for member in finding.members:
            alike = [
                (d, old)
                for d, old in known[member.series_id]
                if old.is_worse == member.is_worse and old.ratio
            ]
            same = [(draft, old) for draft, old in alike if self._overlap(old, member)] or [
                (draft, old)
                for draft, old in alike
                if self._is_moved(old, member)
                and not any(self._overlap(old, new) for new in found[old.series_id])
            ]
            kept = [old for draft, old in same if self._stays(draft, old, finding.kind, scanner)]
            if kept and finding.kind == "drift":
                # What was confirmed or accepted is the baseline. Only what came on top of it is open.
                last = max(kept, key=lambda old: self._positions[old.sha])
                same = [
                    (draft, old)
                    for draft, old in same
                    if self._positions[old.sha] > self._positions[last.sha]
                ]
                if rest := self._beyond(last, member):
                    member, kept = rest, []
            sources.update(draft for draft, _ in same)
            if not kept:
                members.append(member)
                for draft, old in same:
                    draft.take(old.series_id)
        return Finding(finding.kind, members), sources

    def _stays(self, draft: Draft, old: Member, kind: Kind, scanner: Scanner) -> bool:
        columns = scanner.timeline.columns(old.since, old.sha)
        is_out_of_sight = columns is not None and scanner.timeline.is_out_of_sight(columns[0])
        return old.confirmed or is_out_of_sight or (kind == "drift" and draft.alert.is_settled)

    def _beyond(self, old: Member, drift: Member) -> Member | None:
        """Return the part of a drift that follows an older change, if it is large enough to matter."""
        if not (old.before and old.ratio and drift.before and drift.ratio):
            return None
        level = old.before * old.ratio
        ratio = drift.before * drift.ratio / level
        goes_on = math.log(ratio) * math.copysign(1, drift.ratio - 1) >= math.log1p(RULED_OUT)
        if goes_on and self._positions[old.sha] < self._positions[drift.sha]:
            return drift._replace(since=old.sha, before=level, ratio=ratio)
        return None

    def _place(
        self, finding: Finding, sources: Counter[Draft], taken: set[Draft], machine_id: int
    ) -> Draft | None:
        """Put the members in the alert that most came from, or in their commit's, or in a new one."""
        span = self._span(finding.kind, finding.members)
        voted = sorted(sources, key=lambda draft: (-sources[draft], not draft.alert.events, draft.alert.id))
        free = [
            draft
            for draft in voted
            if draft not in taken and self._may_move(draft, finding, span, machine_id)
        ]
        at_commit = [
            d for d in self.drafts if (d.alert.kind, d.alert.sha) == (finding.kind, span[1]) and d.worse
        ]
        target = next(iter(free or at_commit), None) or self._on_another_machine(finding, span)
        if target is None:
            if not any(member.is_worse for member in finding.members):
                return None
            is_news = sources.total() * 2 < len(finding.members)
            events = [] if is_news else voted[0].alert.events
            alert = StoredAlert(
                -1 - len(self.drafts), finding.kind, *span, True, None, time.time(), 0, events
            )
            target = Draft(alert, inherited=list(events), is_news=is_news)
            self.drafts.append(target)
        target.alert = target.alert._replace(kind=finding.kind)
        for member in finding.members:
            if not (held := target.members.get(member.series_id)) or member.confirmed or not held.confirmed:
                target.put(member)
        self._sum_up(target)
        for draft in voted:
            self._sum_up(draft)
        # One alert for each commit: another that is there, or that has lost all its members, joins this one.
        for other in dict.fromkeys([*at_commit, *voted]):
            if other is not target and (
                not other.members or (other in at_commit and other.alert.sha == target.alert.sha)
            ):
                self._fold(other, target)
        return target

    def _may_move(self, draft: Draft, finding: Finding, span: Span, machine_id: int) -> bool:
        """An alert follows its members, unless confirmed ones or another machine's hold it elsewhere."""
        anchors = [
            m for m in draft.worse if m.confirmed or self._series[m.series_id].machine_id != machine_id
        ]
        if draft.worse and not any(member.is_worse for member in finding.members):
            anchors = draft.worse
        if draft.alert.kind != finding.kind and (anchors or finding.members[0].confirmed):
            return False
        return not anchors or self._intersection(self._span(finding.kind, anchors), span) is not None

    def _on_another_machine(self, finding: Finding, span: Span) -> Draft | None:
        """Machines measure different commits, so one change may have several ranges."""

        def cases(members: Iterable[Member]) -> set[tuple[bytes, str, str]]:
            return {
                (self._series[m.series_id].case_digest, self._series[m.series_id].impl, m.verdict)
                for m in members
            }

        for draft in self.drafts:
            overlaps = self._intersection((draft.alert.since, draft.alert.sha), span)
            if draft.alert.kind == finding.kind and overlaps and cases(draft.worse) & cases(finding.members):
                return draft
        return None

    def _fold(self, other: Draft, target: Draft) -> None:
        """Notes go along. A state does only if the larger part of the alert had it."""
        leads = len(other.worse) >= len(target.worse) and not target.alert.events
        for event in other.alert.events:
            if all(event.time != known.time for known in target.alert.events) and (leads or event.note):
                target.inherited.append(event if leads else event._replace(state=None))
                target.alert = target.alert._replace(
                    events=sorted([*target.alert.events, target.inherited[-1]], key=lambda e: e.time)
                )
        for member in list(other.members.values()):
            other.take(member.series_id)
            if member.series_id not in target.members:
                target.put(member)
        target.is_changed = True
        self._sum_up(other)
        self._sum_up(target)

    def _sum_up(self, draft: Draft) -> None:
        worse = [
            member
            for member in draft.worse
            if member.since in self._positions and member.sha in self._positions
        ]
        since, sha = self._span(draft.alert.kind, worse) if worse else (draft.alert.since, draft.alert.sha)
        fixes = [member.fixed_by for member in worse if member.fixed_by]
        draft.alert = draft.alert._replace(
            since=since,
            sha=sha,
            is_shown=bool(worse),
            fixed_by=Counter(fixes).most_common(1)[0][0] if worse and len(fixes) == len(worse) else None,
            size=sum(member.is_shown for member in draft.members.values()),
        )

    def _span(self, kind: Kind, members: Sequence[Member]) -> Span:
        """Return the most common range, narrowed by the others. Confirmed members have the last word."""
        deciding = [member for member in members if member.confirmed] or members
        span, *others = (span for span, _ in Counter((m.since, m.sha) for m in deciding).most_common())
        for other in others if kind == "step" else ():
            span = self._intersection(span, other) or span
        return span

    def _intersection(self, one: Span, other: Span) -> Span | None:
        if not all(sha in self._positions for sha in (*one, *other)):
            return None
        place = self._positions.__getitem__
        since, sha = max(one[0], other[0], key=place), min(one[1], other[1], key=place)
        return (since, sha) if place(since) < place(sha) else None

    def _overlap(self, one: Member, other: Member) -> bool:
        return self._intersection((one.since, one.sha), (other.since, other.sha)) is not None

    def _width(self, member: Member) -> int:
        return self._positions[member.sha] - self._positions[member.since]

    def _is_moved(self, old: Member, new: Member) -> bool:
        """Whether two members join the same two levels, with no return in between."""
        if not (old.before and old.ratio and new.before and new.ratio):
            return False
        if old.since not in self._positions or old.sha not in self._positions:
            return False
        first, second = sorted((old, new), key=lambda member: self._positions[member.sha])
        if self._positions.get(first.fixed_by or "", math.inf) < self._positions[second.sha]:
            return False
        middle = old.before * math.sqrt(old.ratio)
        return (new.before - middle) * (new.before * new.ratio - middle) < 0
