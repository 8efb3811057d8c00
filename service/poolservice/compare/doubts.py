"""Why a report with no flag may still not be clean. Each reason is a clause for its headline."""

from collections import Counter
from collections.abc import Iterator, Sequence

from poolservice.analysis.judgement import MIN_CHANGE, NEVER_HIDDEN
from poolservice.compare.phrases import counted
from poolservice.comparison import Case
from poolservice.measurements import format_worst


def doubts(cases: Sequence[Case], *, expects_every_case: bool) -> list[str]:
    """Return nothing only if a slowdown was ruled out. `cases` come worst first.

    A whole commit should have every case of its base. One run has only those that it was asked for.
    """
    cases = [case for case in cases if expects_every_case or case.verdict != "removed"]
    found = [*_mostly_open(cases), *_unproven(cases), *_broken_bases(cases)]
    if not found and not any(case.ratio for case in cases):
        return ["no case has a time on both sides"]
    return found


def is_in_doubt(case: Case) -> bool:
    """One such case keeps its report from being clean."""
    return _looks_slower(case) or _may_hide_a_slowdown(case) or lacks_a_base(case)


def lacks_a_base(case: Case) -> bool:
    """The head works and the base did not, and no earlier time shows that the head is no slower."""
    return case.has_broken_base and case.verdict in ("added", "inconclusive")


def _looks_slower(case: Case) -> bool:
    return case.verdict == "inconclusive" and case.cost(case.ratio or 1) >= 1 + MIN_CHANGE


def _may_hide_a_slowdown(case: Case) -> bool:
    if case.verdict != "inconclusive":
        return False
    return case.interval is None or max(map(case.cost, case.interval)) >= 1 + NEVER_HIDDEN


def _mostly_open(cases: Sequence[Case]) -> Iterator[str]:
    """Each machine counts by itself, so that many quiet cases on one cannot outvote another."""
    by_machine: dict[tuple[str, str], Counter[str]] = {}
    for case in cases:
        by_machine.setdefault((case.machine, case.device), Counter())[case.verdict] += 1
    for (name, device), counts in by_machine.items():
        total = counts.total() - counts["added"]
        kinds = {"inconclusive": counts["inconclusive"], "missing from the head": counts["removed"]}
        if 2 * (count := sum(kinds.values())) > total:
            where = f" on {name} ({device})" * (len(by_machine) > 1)
            state = " or ".join(kind for kind in kinds if kinds[kind])
            yield f"{count:,} of {counted(total, 'case')}{where} {'is' if count == 1 else 'are'} {state}"


def _unproven(cases: Sequence[Case]) -> Iterator[str]:
    if slower := [case for case in cases if _looks_slower(case)]:
        size = format_worst(slower[0].ratio or 1, len(slower))
        yield f"{counted(len(slower), 'case')} look{'s' * (len(slower) == 1)} slower ({size}), without proof"
    elif noisy := sum(map(_may_hide_a_slowdown, cases)):
        yield f"the noise could hide a slowdown of {NEVER_HIDDEN:.0%} in {counted(noisy, 'case')}"


def _broken_bases(cases: Sequence[Case]) -> Iterator[str]:
    if count := sum(map(lacks_a_base, cases)):
        yield f"the base has no time for {counted(count, 'case')}, so a slowdown is not ruled out"
    if count := sum(case.verdict == "removed" and case.has_broken_base for case in cases):
        yield f"the head lacks {counted(count, 'case')} that did not work at the base"
