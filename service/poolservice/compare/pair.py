"""Compare the two sides of paired runs. Needs no store."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from poolservice.analysis.paired import judge_pairs, pair_log_ratios
from poolservice.compare.cases import CaseList, Finding, Key, cost_sign, merge_reruns
from poolservice.compare.kernels import attach_kernel_changes
from poolservice.compare.report import build_comparison, changed_versions
from poolservice.comparison import Comparison, MachineBaseline, Revision
from poolservice.errors import InvalidInput
from poolservice.measurements import typical_value
from poolservice.run_format import Result, Run, Side, case_key


def compare_pair(run: Run) -> Comparison:
    """Compare a run with its `base`."""
    return compare_parts([run])


def compare_parts(runs: Sequence[Run]) -> Comparison:
    """Judge paired runs of the same two trees together, so that false flags are controlled over them all."""
    require_one_job(runs)
    by_machine: dict[tuple[str, str], list[tuple[Side, Side]]] = defaultdict(list)
    for run in runs:
        if run.base is None:
            raise InvalidInput("base", "this run is not paired")
        by_machine[run.machine.name, run.machine.device].append((run.base, run))
    machines, case_lists = [], []
    for (name, device), pairs in by_machine.items():
        base, head = _revision(pairs[-1][0]), pairs[-1][1]
        changed = changed_versions(pairs[-1][0].versions, head.versions)
        machines.append(MachineBaseline(name=name, device=device, base=base, changed_versions=changed))
        case_lists.append(cases := CaseList(name, device))
        results = [(_by_series(before), _by_series(after)) for before, after in pairs]
        for finding in paired_findings(results, base.sha).values():
            cases.add(finding)
    comparison = build_comparison(runs[0].project, _revision(runs[0]), machines, case_lists, notes=[])
    for machine, pairs in by_machine.items():
        before, after = ([facts for pair in pairs for facts in pair[side].kernels] for side in (0, 1))
        attach_kernel_changes(comparison, before, after, machine)
    return comparison


def require_one_job(runs: Sequence[Run]) -> None:
    def tree(side: Side) -> tuple[object, ...]:
        return side.commit and side.commit.sha, side.dirty, side.environment

    if len({(run.project, tree(run), run.base and tree(run.base)) for run in runs}) > 1:
        raise InvalidInput("runs", "they measured different projects or commits, so they are not one job")


def paired_findings(
    runs: Sequence[tuple[Mapping[Key, Result], Mapping[Key, Result]]], base_sha: str | None
) -> dict[Key, Finding]:
    """Judge every series of some runs of the same two trees, each a base and a head, pooling their pairs."""
    base, head = (merge_reruns(item for run in runs for item in run[side].items()) for side in (0, 1))
    findings = {key: Finding(base.get(key), head.get(key)) for key in head | base}
    timed: dict[bool, list[tuple[Finding, list[float]]]] = {True: [], False: []}  # Subjects, and the others.
    for key, finding in findings.items():
        olds, news = (side[key].samples if key in side else [] for side in (base, head))
        # Only whole pairs may join, or process i would meet a stranger on the other side.
        whole = [
            (b[key], h[key]) for b, h in runs if all(key in side and side[key].samples for side in (b, h))
        ]
        # A base that failed in one run still has its times from the others.
        if whole and news and (olds or base[key].status == "failed"):
            olds, news = ([process for pair in whole for process in pair[side].samples] for side in (0, 1))
            finding.base, finding.evidence, finding.base_sha = whole[-1][0], "paired", base_sha
            log_costs = [cost_sign(head[key].better) * log for log in pair_log_ratios(olds, news)]
            timed[head[key].role == "subject"].append((finding, log_costs))
        else:
            finding.head_value = typical_value(news)
        finding.base_value, finding.processes = typical_value(olds), len(news)
    for family in timed.values():
        for (finding, _), judgement in zip(family, judge_pairs([logs for _, logs in family]), strict=True):
            finding.judgement = judgement
            # The head's own median still holds the drift that pairing cancels, and would belie the change.
            finding.head_value = (finding.base_value or 0) * judgement.ratio ** cost_sign(
                finding.result.better
            )
    return findings


def _by_series(side: Side) -> dict[tuple[str, ...], Result]:
    return {(r.impl, r.unit, r.better, case_key(r.name, r.params)): r for r in side.results}


def _revision(side: Side) -> Revision:
    commit = side.commit.model_dump() if side.commit else {"sha": None}
    return Revision(**commit, dirty=side.dirty, environment=side.environment)
