"""Compare the two sides of a paired run. Needs no store."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

from poolservice.analysis.judgement import Judgement
from poolservice.analysis.paired import judge_pairs, pair_log_ratios
from poolservice.compare.cases import CaseList, cost_sign, judged
from poolservice.compare.kernels import attach_kernel_changes
from poolservice.compare.report import build_comparison, changed_versions
from poolservice.comparison import Comparison, MachineBaseline, Revision
from poolservice.errors import InvalidInput
from poolservice.measurements import typical_value
from poolservice.run_format import Result, Run, Side, case_key

Key = TypeVar("Key", bound=Hashable)


def compare_pair(run: Run) -> Comparison:
    """Compare a run with its `base`."""
    if run.base is None:
        raise InvalidInput("base", "this run is not paired")
    cases = CaseList(run.machine.name, run.machine.device)
    add_paired_cases(cases, _by_series(run.base), _by_series(run))
    machine = MachineBaseline(
        name=run.machine.name,
        device=run.machine.device,
        base=_revision(run.base),
        changed_versions=changed_versions(run.base.versions, run.versions),
    )
    comparison = build_comparison(run.project, _revision(run), [machine], [cases], notes=[])
    attach_kernel_changes(comparison, run.base.kernels, run.kernels)
    return comparison


def add_paired_cases(cases: CaseList, base: Mapping[Key, Result], head: Mapping[Key, Result]) -> None:
    """Add every series of either side."""
    timed = [key for key, result in head.items() if result.samples and key in base and base[key].samples]
    judgements: dict[Key, Judgement] = {}
    for of_subjects in (True, False):
        family = [key for key in timed if (head[key].role == "subject") == of_subjects]
        log_costs = [
            [
                cost_sign(head[key].better) * log
                for log in pair_log_ratios(base[key].samples, head[key].samples)
            ]
            for key in family
        ]
        judgements.update(zip(family, judge_pairs(log_costs), strict=True))

    for key in {**head, **base}:
        before, after = base.get(key), head.get(key)
        cases.add(
            before,
            after,
            base_value=typical_value(before.samples) if before else None,
            head_value=typical_value(after.samples) if after else None,
            processes=len(after.samples) if after else 0,
            **(judged(judgements[key], "paired", head[key].better) if key in judgements else {}),
        )


def _by_series(side: Side) -> dict[tuple[str, ...], Result]:
    return {(r.impl, r.unit, r.better, case_key(r.name, r.params)): r for r in side.results}


def _revision(side: Side) -> Revision:
    commit = side.commit.model_dump() if side.commit else {"sha": None}
    return Revision(**commit, dirty=side.dirty, environment=side.environment)
