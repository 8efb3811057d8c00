"""Sum cases up: their order, the counts, the outcome and the sentences that lead a report."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from poolservice.analysis.grouping import explain
from poolservice.compare.cases import CaseList
from poolservice.compare.doubts import doubts, is_in_doubt, lacks_a_base
from poolservice.compare.phrases import axes_of, counted, group_of, version_notes
from poolservice.comparison import Case, Comparison, Group, MachineBaseline, Outcome, Revision, Verdict
from poolservice.measurements import format_worst

_RANK: dict[Verdict, int] = {verdict: rank for rank, verdict in enumerate(get_args(Verdict))}
_LEADING_SHARE = 0.9  # A group that accounts for this much of a change goes into the headline.
_FLAGS: tuple[Verdict, ...] = ("wrong", "failed", "regressed", "improved")


def changed_versions(
    base: Mapping[str, str], head: Mapping[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    names = sorted(base.keys() | head.keys())
    return {name: (base.get(name), head.get(name)) for name in names if base.get(name) != head.get(name)}


def build_comparison(
    project: str,
    head: Revision,
    machines: list[MachineBaseline],
    case_lists: Sequence[CaseList],
    notes: Sequence[str],
    *,
    expects_every_case: bool = False,
) -> Comparison:
    cases = sorted((case for found in case_lists for case in found.subjects), key=_worst_first)
    summary = dict(Counter(case.verdict for case in cases))
    base = next((machine.base for machine in machines if machine.base), None)
    groups = _groups(cases, summary)
    reasons = doubts(cases, expects_every_case=expects_every_case)
    outcome = _outcome(summary, has_base=base is not None, has_doubts=bool(reasons))
    return Comparison(
        project=project,
        base=base,
        head=head,
        outcome=outcome,
        headline=" ".join([*_headline(outcome, cases, summary, groups, reasons), *_fixes(cases)]),
        summary=summary,
        groups=groups,
        notes=list(dict.fromkeys([*notes, *_notes(cases, machines)])),
        machines=machines,
        cases=cases,
        peers=sorted((case for found in case_lists for case in found.peers), key=_worst_first),
    )


def qualify(comparison: Comparison, lack: str | None, elsewhere: Mapping[Verdict, int]) -> Comparison:
    """A job that lacks a shard cannot pass, and nor can a part of a commit that has bad news elsewhere."""
    if elsewhere:
        comparison.elsewhere = {verdict: elsewhere[verdict] for verdict in _FLAGS if verdict in elsewhere}
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in comparison.elsewhere.items())
        said = f"This is only a part of {comparison.head.label}, which has {counts} elsewhere."
        if comparison.outcome == "clean":
            comparison.outcome, comparison.headline = "undecided", f"{said} {comparison.headline}"
        else:
            comparison.headline += f" {said}"
    if lack:
        comparison.incomplete, comparison.headline = True, f"Incomplete: {lack}. {comparison.headline}"
        if comparison.outcome not in ("broken", "regressed"):
            comparison.outcome = "undecided"
    return comparison


def _worst_first(case: Case) -> tuple[int, bool, float]:
    if case.verdict == "inconclusive":
        return _RANK[case.verdict], not is_in_doubt(case), -case.cost(case.ratio or 1)
    return _RANK[case.verdict], False, -abs(math.log(case.ratio or 1))


def _outcome(summary: Mapping[Verdict, int], *, has_base: bool, has_doubts: bool) -> Outcome:
    if "wrong" in summary or "failed" in summary:
        return "broken"
    if "regressed" in summary:
        return "regressed"
    if not has_base:
        return "no_baseline"
    return "undecided" if has_doubts else "clean"


def _headline(
    outcome: Outcome,
    cases: Sequence[Case],
    summary: Mapping[Verdict, int],
    groups: Sequence[Group],
    reasons: Sequence[str],
) -> Iterator[str]:
    total = counted(len(cases) - summary.get("removed", 0), "case")
    if outcome == "no_baseline":
        yield f"No baseline: {total} measured, and nothing compared."
    if outcome == "undecided":
        is_compared = any(case.ratio or case.has_broken_base for case in cases)
        yield f"{'Undecided' if is_compared else 'Nothing compared'}: {'; '.join(reasons)}."
    if flags := [verdict for verdict in _FLAGS if verdict in summary]:
        clauses: list[str] = []
        for verdict in flags:
            count = f"{summary[verdict]:,}" + ("" if clauses else f" of {total}")
            worst = next(case.ratio for case in cases if case.verdict == verdict)
            size = f" ({format_worst(worst, summary[verdict])})" if worst else ""
            be = (" is" if summary[verdict] == 1 else " are") if verdict == "wrong" else ""
            clauses.append(f"{count}{be} {verdict}{size}")
        lead = next((group for group in groups if group.verdict == flags[0]), None)
        if lead and _share(lead, cases) >= _LEADING_SHARE:
            clauses[0] += f": {lead.text}"
        yield "; ".join(clauses) + "."
    elif outcome == "clean":
        open_cases = f", {summary['inconclusive']:,} inconclusive" if "inconclusive" in summary else ""
        yield f"No regression found: {summary['unchanged']:,} of {total} unchanged{open_cases}."


def _fixes(cases: Sequence[Case]) -> Iterator[str]:
    working = [c for c in cases if c.has_broken_base and c.verdict not in ("wrong", "failed", "removed")]
    if fixed := sum(case.is_fixed for case in working):
        yield f"{counted(fixed, 'case')} fixed: the base was wrong, and the head is right."
    if failed := sum(case.base_status == "failed" for case in working):
        yield f"The base failed on {counted(failed, 'case')} where the head works."


def _groups(cases: Sequence[Case], summary: Mapping[Verdict, int]) -> list[Group]:
    flags = [verdict for verdict in _FLAGS if summary.get(verdict, 0) > 1]
    if not flags:
        return []
    described = [(case, _axes(case)) for case in cases if case.verdict not in ("added", "removed")]
    groups = []
    for verdict in flags:
        flagged = [(case, axes) for case, axes in described if case.verdict == verdict]
        others = [axes for case, axes in described if case.verdict != verdict]
        for shared, count in explain([axes for _, axes in flagged], others, [_size(c) for c, _ in flagged]):
            group = group_of(verdict, shared, count, summary[verdict])
            worst = next(case for case, axes in flagged if shared.items() <= axes.items())
            if worst.ratio and count < summary[verdict]:
                group.text += f" ({format_worst(worst.ratio, count)})"
            groups.append(group)
            flagged = [(case, axes) for case, axes in flagged if not shared.items() <= axes.items()]
    return groups


def _size(case: Case) -> float:
    """Wrong and failed cases all weigh the same."""
    return abs(math.log(case.ratio)) if case.ratio else 1


def _share(group: Group, cases: Sequence[Case]) -> float:
    """Return how much of the change of all cases with its verdict a group accounts for."""
    alike = [case for case in cases if case.verdict == group.verdict]
    return sum(_size(case) for case in alike if group.axes.items() <= _axes(case).items()) / sum(
        map(_size, alike)
    )


def _axes(case: Case) -> dict[str, str]:
    return axes_of(case.name, case.impl, case.params, case.machine, case.device)


def _notes(cases: Sequence[Case], machines: Sequence[MachineBaseline]) -> list[str]:
    notes = [note for machine in machines for note in version_notes(machine.changed_versions)]
    if missing := sum(case.verdict == "removed" for case in cases):
        notes.append(f"Missing from the head: {counted(missing, 'case')} that the base has.")
    if any(lacks_a_base(case) and not case.base_machine for case in cases):
        notes.append("To judge a fix's speed, compare it with the last commit at which its cases worked.")
    memory: Counter[str] = Counter(case.memory.verdict for case in cases if case.memory)
    for verdict, verb in (("regressed", "grew"), ("improved", "shrank")):
        if memory[verdict]:
            notes.append(f"Peak memory {verb} in {counted(memory[verdict], 'case')}.")
    return notes
