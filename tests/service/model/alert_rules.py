"""What docs/alerts.md says. Faults are exact. For slowdowns, where the detector decides, there are bounds."""

from itertools import pairwise
from typing import NamedTuple

from .facts import FAULTS, Commit, is_time

STANDING = ("open", "acknowledged")
DECIDED = ("accepted", "dismissed")
_KNOWN_BEFORE, _SLOW_AFTER, _BACK_AFTER = 6, 3, 3  # Measured commits that leave the detector no excuse.


class Listed(NamedTuple):
    """A case of an alert."""

    machine: str
    case: str
    verdict: str
    base: Commit
    commit: Commit
    steps: float
    fixed_by: Commit | None


class Alert(NamedTuple):
    state: str
    commit: Commit
    cases: list[Listed]
    version: str | None


class Fault(NamedTuple):
    case: str
    verdict: str
    commit: Commit
    fixed_by: Commit | None
    span: list[Commit]  # From after the last commit that works, up to the fix.


def faults(machine, line):
    for case in machine.cases:
        for verdict in FAULTS:
            span, first = [], None
            for commit in line:
                said = machine.said(commit, case)
                span.append(commit)
                first = first or (commit if verdict in said else None)
                if said and "wrong" not in said and is_time(said[-1]):
                    if first:
                        yield Fault(case, verdict, first, commit, span)
                    span, first = [], None
            if first:
                yield Fault(case, verdict, first, None, span)


def uncovered(news, decided, machine, main):
    """Rule 3: the bad news that is left once people have accepted or dismissed some cases."""
    last = {item[:2]: item for item in news}  # A fault is one thing, however long it goes on.
    return [
        item
        for item in news
        if not _is_covered(last[item[:2]] if item.verdict in FAULTS else item, decided, machine, main)
    ]


def _is_covered(news, decided, machine, main):
    seen = [listed for listed in decided if listed[:3] == (machine.name, news.case, news.verdict)]
    if news.commit not in main:
        return False
    if news.verdict in FAULTS:
        return any(
            listed.commit in fault.span
            and news.commit in [fault.span[0].parent, *fault.span]
            and news.commit is not fault.fixed_by
            for fault in faults(machine, main)
            if fault[:2] == news[:2]
            for listed in seen
        )
    found = _range(news)
    sizes = [listed.steps for listed in seen if _range(listed) <= found or found <= _range(listed)]
    return news.steps <= round(sum(sizes))


def _range(change):
    return set(change.commit.line) - set(change.base.line)


def overdue_slowdowns(machine, line):
    """The (case, commit) of each step that must have an alert by now."""
    for case in machine.cases:
        values = machine.values(line, case)
        levels = list(values.values())
        for index, commit in enumerate(values):
            before = levels[:index]
            # Earlier steps pass for noise, so the next one may take longer.
            needed = _SLOW_AFTER * max(1, sum(a != b for a, b in pairwise(before)))
            after = levels[index : index + needed]
            if index < _KNOWN_BEFORE or len(after) < needed or len({*after}) > 1:
                continue
            # The end of a dip need not alert.
            if after[0] > before[-1] == before[-2] and min(before) == before[0]:
                yield case, commit


def possible_fixes(listed, machine, line):
    """What an alerted slowdown's `fixed_by` may be."""
    old = listed.base.code[machine.name, listed.case][0]
    later = machine.values(line[len(listed.commit.line) :], listed.case)
    back = [commit for commit, value in later.items() if value <= old]
    is_due = len(back) >= _BACK_AFTER and back[-_BACK_AFTER:] == list(later)[-_BACK_AFTER:]
    return back if is_due else [*back, None]


def message(before, after, last_message):
    """The webhook's event for an alert with these states around a scan. A new or hidden one has None."""
    if after in STANDING and before in (None, "fixed"):
        return "returned" if last_message else "alert"
    if after == "fixed" and before != "fixed" and last_message in ("alert", "returned"):
        return "fixed"
    return None
