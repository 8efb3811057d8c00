"""Which findings the ledger knows already, so that no change alerts twice and no new one hides in an old one.

Each function takes findings, which are lists of members. It renews what the ledger holds of them, where that
may still change, and gives the rest an alert.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from poolservice.alerts.following import Follower
from poolservice.alerts.ledger import Entry, Ledger
from poolservice.analysis.levels import SAME_SIZE
from poolservice.store.alerts import Member

Findings = Sequence[Sequence[Member]]


def add_changes(ledger: Ledger, findings: Findings, follower: Follower) -> None:
    """Take in the detector's steps and drifts."""
    line, found = ledger.line, defaultdict(list)
    for member in (member for finding in findings for member in finding):
        found[member.series_id].append(member)

    def is_same(entry: Entry, new: Member) -> bool:
        old = entry.member
        if old.verdict != new.verdict or not _stand_together(ledger, old, new):
            return False
        if line.overlap(old, new):
            return old.is_shown or old.kind == new.kind or not entry.is_touched
        if any(line.overlap(old, other) for other in found[old.series_id] if other.verdict == old.verdict):
            return False
        return (old.is_shown or not entry.is_touched) and follower.may_be_one_change(old, new)

    def is_pinned(entry: Entry, new: Member) -> bool:
        old = entry.member
        if entry.is_touched or old.is_reported or follower.timeline.is_out_of_sight(old):
            return True
        # On some nights the detector takes a drift for stairs.
        return old.is_shown and (bool(old.fixed_by) or (old.kind, new.kind) == ("drift", "step"))

    def unknown_part(new: Member) -> Member | None:
        same = [entry for entry in ledger.entries(new.series_id) if is_same(entry, new)]
        same.sort(key=lambda entry: (line.positions[entry.member.sha], not is_pinned(entry, new)))
        count = max((at + 1 for at, entry in enumerate(same) if is_pinned(entry, new)), default=0)
        while count < len(same) and follower.has_later_step([e.member for e in same[: count + 1]], new):
            count += 1
        kept = [entry for entry in same[:count] if entry.member.is_shown or entry.is_touched]
        outdated = same[count:]
        for entry in kept:
            ledger.annotate(entry.draft, [entry.member._replace(is_shown=True)])
        rest = follower.beyond([entry.member for entry in kept], new) if kept else new
        if not (rest and outdated):
            return rest
        ledger.renew(outdated[0], rest)
        for entry in outdated[1:]:
            ledger.remove(entry)
        return None

    _add(ledger, findings, unknown_part)


def add_faults(ledger: Ledger, findings: Findings, is_out_of_sight: Callable[[Member], bool]) -> None:
    """Take in wrong and failed cases. A fault is the same one until its case works again."""
    line = ledger.line

    def unknown_part(new: Member) -> Member | None:
        same = [
            entry
            for entry in ledger.entries(new.series_id)
            if entry.member.verdict == new.verdict
            and (entry.member.is_shown or not entry.is_touched)
            and entry.member.sha in line.positions
            and line.positions[entry.member.sha] <= line.fixed_at(new)
            and line.positions[new.sha] <= line.fixed_at(entry.member)
        ]
        if not same:
            return new
        same.sort(key=lambda entry: (not entry.member.is_shown, line.positions[entry.member.sha]))
        for entry in same:
            if entry.member.is_reported or is_out_of_sight(entry.member):
                continue
            if entry.is_touched:  # Its decision covers the fault from where it begins now.
                ledger.annotate(entry.draft, [entry.member._replace(since=new.since)])
            elif entry is same[0]:
                ledger.renew(entry, new)
            else:  # Two faults have become one, as when the good run between them is withdrawn.
                ledger.annotate(entry.draft, [entry.member._replace(is_shown=False)])
        return None

    _add(ledger, findings, unknown_part)


def add_reported(ledger: Ledger, findings: Findings) -> None:
    """Take in what the nightly job or a caller of the API measured."""

    def unknown_part(new: Member) -> Member | None:
        same = known_entries(ledger, new)
        if loose := next((entry for entry in same if _gives_way(ledger, entry, new)), None):
            ledger.renew(loose, new._replace(fixed_by=loose.member.fixed_by))
            return None
        for draft, old in same:
            if new.confirmed and not old.confirmed and old.kind == "step":
                is_narrower = set(ledger.line.causes(new)) <= set(ledger.line.causes(old))
                narrowed = old._replace(since=new.since, sha=new.sha) if is_narrower else old
                ledger.annotate(draft, [narrowed._replace(confirmed=True, is_reported=True)])
        rest = new.on_top_of([entry.member for entry in same])
        return rest if not same or rest.size > SAME_SIZE else None

    _add(ledger, findings, unknown_part)


def known_entries(ledger: Ledger, new: Member) -> list[Entry]:
    """Return what the ledger holds of a reported change. In a drift that stands, a culprit is news."""
    return [
        Entry(draft, old)
        for draft, old in ledger.entries(new.series_id)
        if old.verdict == new.verdict
        and (old.is_shown or old.is_reported)
        and (old.kind == "step" or draft.alert.is_decided or not new.confirmed)
        and ledger.line.overlap(old, new)
        and (old.is_fault or _stand_together(ledger, old, new))
    ]


def _gives_way(ledger: Ledger, entry: Entry, new: Member) -> bool:
    """Pairs know better than a history, and a narrower bisection better than a wider one."""
    if entry.is_touched or not new.confirmed:
        return False
    return not entry.member.confirmed or len(ledger.line.causes(new)) < len(ledger.line.causes(entry.member))


def _stand_together(ledger: Ledger, one: Member, other: Member) -> bool:
    """Whether both lie on the line, and neither was over when the other came."""
    line = ledger.line
    return all(
        first.sha in line.positions and line.positions[first.sha] < line.fixed_at(second)
        for first, second in ((one, other), (other, one))
    )


def _add(ledger: Ledger, findings: Findings, unknown_part: Callable[[Member], Member | None]) -> None:
    unknown = [list(filter(None, map(unknown_part, finding))) for finding in findings]
    ledger.regroup()
    for members, finding in zip(unknown, findings, strict=True):
        ledger.place(members, finding)
