"""Sum cases up: their order, the counts, the outcome and the sentences that lead a report."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

from poolservice.analysis.grouping import explain
from poolservice.compare.cases import CaseList
from poolservice.compare.phrases import axes_of, group_of, version_notes
from poolservice.comparison import Case, Comparison, Group, MachineBaseline, Outcome, Revision, Verdict
from poolservice.measurements import format_worst

_RANK: dict[Verdict, int] = {verdict: rank for rank, verdict in enumerate(get_args(Verdict))}
_FLAGS: tuple[Verdict, ...] = ("wrong", "failed", "regressed", "improved")
_FAULTS = {"wrong": "was wrong", "failed": "failed"}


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
) -> Comparison:
    cases = sorted((case for found in case_lists for case in found.subjects), key=_worst_first)
    summary = dict(Counter(case.verdict for case in cases))
    base = next((machine.base for machine in machines if machine.base), None)
    groups = _groups(cases, summary)
    fixed = [case for case in cases if case.is_fixed]
    return Comparison(
        project=project,
        base=base,
        head=head,
        outcome=_outcome(summary, has_base=base is not None, has_fixes=bool(fixed)),
        headline=_with_fixes(_headline(cases, summary, groups, has_base=base is not None), fixed, summary),
        summary=summary,
        groups=groups,
        notes=list(dict.fromkeys([*notes, *_notes(cases, machines)])),
        machines=machines,
        cases=cases,
        peers=sorted((case for found in case_lists for case in found.peers), key=_worst_first),
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _worst_first(case: Case) -> tuple[int, float]:
    return _RANK[case.verdict], -abs(math.log(case.ratio or 1))


def _outcome(summary: Mapping[Verdict, int], *, has_base: bool, has_fixes: bool) -> Outcome:
    if "wrong" in summary or "failed" in summary:
        return "broken"
    if "regressed" in summary:
        return "regressed"
    if not has_base:
        return "no_baseline"
    return "clean" if has_fixes or "improved" in summary or "unchanged" in summary else "undecided"


def _headline(
    cases: Sequence[Case], summary: Mapping[Verdict, int], groups: Sequence[Group], *, has_base: bool
) -> str:
    total = counted(len(cases) - summary.get("removed", 0), "case")
    open_cases = f"{summary['inconclusive']:,} inconclusive" if "inconclusive" in summary else ""
    flags = [verdict for verdict in _FLAGS if verdict in summary]
    if flags:
        clauses: list[str] = []
        for verdict in flags:
            count = f"{summary[verdict]:,}" + ("" if clauses else f" of {total}")
            worst = next(case.ratio for case in cases if case.verdict == verdict)
            size = f" ({format_worst(worst, summary[verdict])})" if worst else ""
            be = (" is" if summary[verdict] == 1 else " are") if verdict == "wrong" else ""
            clauses.append(f"{count}{be} {verdict}{size}")
        whole = [g.text for g in groups if g.verdict == flags[0] and g.count == summary[g.verdict]]
        if whole:
            clauses[0] += f": {whole[0]}"
        return "; ".join(clauses) + "."
    if not has_base:
        return f"No baseline: {total} measured, and nothing compared."
    if "unchanged" in summary:
        counts = filter(None, [f"{summary['unchanged']:,} of {total} unchanged", open_cases])
        return f"No regression found: {', '.join(counts)}."
    if open_cases:
        return f"Nothing decided: {open_cases}, as the noise could hide a change of 5%."
    return "Nothing compared: no case has a time on both sides."


def _with_fixes(headline: str, fixed: Sequence[Case], summary: Mapping[Verdict, int]) -> str:
    if not fixed:
        return headline
    statuses = {case.base_status for case in fixed}
    fault = " or ".join(_FAULTS[status] for status in _FAULTS if status in statuses)
    fixes = f"{counted(len(fixed), 'case')} fixed: the base {fault}, and the head is right."
    if any(verdict in summary for verdict in (*_FLAGS, "unchanged")):
        return f"{headline} {fixes}"
    # The headline would say that nothing was decided.
    return fixes + (f" {summary['inconclusive']:,} inconclusive." if "inconclusive" in summary else "")


def _groups(cases: Sequence[Case], summary: Mapping[Verdict, int]) -> list[Group]:
    flags = [verdict for verdict in _FLAGS if summary.get(verdict, 0) > 1]
    if not flags:
        return []
    described = [(case.verdict, _axes(case)) for case in cases if case.verdict not in ("added", "removed")]
    groups = []
    for verdict in flags:
        flagged = [axes for found, axes in described if found == verdict]
        for axes, count in explain(flagged, [axes for found, axes in described if found != verdict]):
            groups.append(group_of(verdict, axes, count, len(flagged)))
    return groups


def _axes(case: Case) -> dict[str, str]:
    return axes_of(case.name, case.impl, case.params, case.machine, case.device)


def _notes(cases: Sequence[Case], machines: Sequence[MachineBaseline]) -> list[str]:
    notes = [note for machine in machines for note in version_notes(machine.changed_versions)]
    if missing := sum(case.verdict == "removed" for case in cases):
        notes.append(f"Missing from the head: {counted(missing, 'case')} that the base has.")
    memory: Counter[str] = Counter(case.memory.verdict for case in cases if case.memory)
    for verdict, verb in (("regressed", "grew"), ("improved", "shrank")):
        if memory[verdict]:
            notes.append(f"Peak memory {verb} in {counted(memory[verdict], 'case')}.")
    return notes
