"""Comparisons of what the store holds."""

from collections.abc import Collection, Iterable, Sequence

from poolservice.catalog import Catalog, Pair, catalog_of
from poolservice.compare.cases import CaseList, merge_reruns
from poolservice.compare.kernels import attach_kernel_changes
from poolservice.compare.pair import add_paired_cases
from poolservice.compare.plan import Plan, plan_across, plan_commit, plan_runs
from poolservice.compare.report import build_comparison, changed_versions
from poolservice.compare.separate import add_separate_cases
from poolservice.compare.shards import with_missing_shards
from poolservice.comparison import Comparison, MachineBaseline, Revision
from poolservice.errors import NotFound
from poolservice.run_format import Result
from poolservice.run_parts import part_number
from poolservice.store import Store
from poolservice.store.reader import Reader
from poolservice.store.records import StoredMachine, StoredRun


def compare_commits(
    store: Store, project: str, head: str, base: str | None = None, machine: str | None = None
) -> Comparison:
    """Compare everything stored for two commits, each named by a SHA, its first digits or a branch."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        return carry_out(reader, catalog, *prepare_commits(catalog, head, base, machine))


def compare_run(store: Store, project: str, run_id: str) -> Comparison:
    """Compare one stored run, dirty or not, with its other side or else with its stored baseline."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        return carry_out(reader, catalog, *prepare_run(catalog, run_id))


def compare_group(store: Store, project: str, group: str) -> Comparison:
    """Judge the shards of one job together, as if they were one run."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        return carry_out(reader, catalog, *prepare_group(catalog, group))


def prepare_commits(
    catalog: Catalog,
    head: str,
    base: str | None = None,
    machine: str | None = None,
    device: str | None = None,
) -> tuple[Revision, list[Plan]]:
    among = catalog.machines_named(machine, device) if machine or device else None
    sha = catalog.resolve(head, "head", among)
    base_sha = catalog.resolve(base, "base", among) if base else None
    runs = [run for run in catalog.by_commit.get(sha, ()) if run.side != "base"]
    plans = []
    for plan in plan_commit(catalog, sha, base_sha, machine, device):
        # Another machine's shards fill this one's gaps only if they are of the same job.
        own = [run for run in runs if run.machine_id == plan.machine.id]
        groups = {run.shard_group for run in own}
        job = [run for run in runs if run.shard_group in groups]
        plans.append(_of_shards(plan, job) if all(run.shard for run in own) else plan)
    return catalog.revision(sha), plans


def prepare_machines(
    catalog: Catalog, head: str, base: str | None, machine: StoredMachine, base_machine: StoredMachine
) -> tuple[Revision, list[Plan]]:
    """Compare `head` on one machine with `base`, by default the same commit, on another."""
    sha = catalog.resolve(head, "head")
    base_sha = catalog.resolve(base, "base") if base else sha
    return catalog.revision(sha), [plan_across(catalog, sha, base_sha, machine, base_machine)]


def prepare_run(catalog: Catalog, run_id: str) -> tuple[Revision, list[Plan]]:
    """A run that was too large for one upload is stored in parts, which are judged together."""
    names = () if run_id in catalog.runs else catalog.runs
    parts = {number: catalog.runs[name] for name in names if (number := part_number(name, run_id))}
    first, *others = list(parts.values()) or [catalog.run(run_id)]
    is_part = first.shard_group is not None and not (parts and first.shard_group == run_id)
    plan = plan_runs(catalog, [first, *others])._replace(is_part=is_part, shards=tuple(parts))
    return catalog.revision(first.sha, first), [plan]


def prepare_group(catalog: Catalog, group: str) -> tuple[Revision, list[Plan]]:
    shards = [run for run in catalog.runs.values() if run.shard_group == group]
    if not shards:
        raise NotFound("group", f"{group!r} has no run in this project")

    def subject_of(run: StoredRun) -> tuple[object, ...]:
        base = catalog.base_sides.get(run.name)
        return run.sha, run.dirty, run.environment, base and (base.sha, base.environment)

    # A group's name may come back, in a later job. The latest is meant.
    shards = [run for run in shards if subject_of(run) == subject_of(shards[-1])]
    machine_ids = dict.fromkeys(run.machine_id for run in shards)
    plans = [plan_runs(catalog, [run for run in shards if run.machine_id == found]) for found in machine_ids]
    return catalog.revision(shards[-1].sha, shards[-1]), [_of_shards(plan, shards) for plan in plans]


def _of_shards(plan: Plan, runs: Sequence[StoredRun]) -> Plan:
    is_spread = len({run.machine_id for run in runs}) > 1
    return plan._replace(is_part=is_spread, shards=tuple(run.shard for run in runs))


def carry_out(reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]) -> Comparison:
    machines, case_lists = [], []
    notes: list[str] = []
    for plan in plans:
        cases = CaseList(plan.machine.name, plan.machine.device)
        before, after = _paired_results(reader, plan.pairs)
        after |= _overruling_faults(reader, plan, paired=before.keys() | after.keys())
        add_paired_cases(cases, before, after)
        found = [plan.baseline.note]
        if plan.head:
            found += add_separate_cases(cases, reader, catalog, plan, skip=before.keys() | after.keys())
        machine = _machine_baseline(reader, catalog, plan)
        if len(plans) > 1:
            found = found if machine.base else ["No baseline."]
            found = [note and f"{machine.name} ({machine.device}): {note}" for note in found]
        machines.append(machine)
        case_lists.append(cases)
        notes += filter(None, found)
    comparison = build_comparison(catalog.project.name, head, machines, case_lists, notes)
    for plan in plans:
        if after_kernels := reader.kernels([run.id for run in plan.head_runs]):
            base_runs = [*plan.base_runs, *(pair.base for pair in plan.pairs)]
            before_kernels = reader.kernels([run.id for run in base_runs])
            attach_kernel_changes(
                comparison, before_kernels, after_kernels, (plan.machine.name, plan.machine.device)
            )
    return with_missing_shards(comparison, *(plan.shards for plan in plans))


def _paired_results(reader: Reader, pairs: Iterable[Pair]) -> tuple[dict[int, Result], dict[int, Result]]:
    """Pool the pairs of several runs, series by series."""
    sides = [(reader.results(pair.base.id), reader.results(pair.head.id)) for pair in pairs]
    before = merge_reruns(item for base, _ in sides for item in base.items())
    after = merge_reruns(item for _, head in sides for item in head.items())
    if len(sides) == 1:
        return before, after
    for series_id in before.keys() & after.keys():
        both = [
            (base[series_id], head[series_id])
            for base, head in sides
            if series_id in base and series_id in head
        ]
        # Only whole pairs may join, or process i would meet a stranger on the other side.
        whole = [(base.samples, head.samples) for base, head in both if base.samples and head.samples]
        for side, pooled in enumerate((before, after)):
            if pooled[series_id].samples:
                pooled[series_id].samples = [process for samples in whole for process in samples[side]]
    return before, after


def _overruling_faults(reader: Reader, plan: Plan, paired: Collection[int]) -> dict[int, Result]:
    """A case that was wrong in any run of the head is wrong, whichever runs give the best times."""
    unpaired = reader.wrong_results([run.id for run in plan.head]) if paired else {}
    hidden = {series_id: result for series_id, result in unpaired.items() if series_id in paired}
    return hidden | reader.wrong_results([run.id for run in plan.witnesses])


def _machine_baseline(reader: Reader, catalog: Catalog, plan: Plan) -> MachineBaseline:
    paired_base = plan.pairs[-1].base if plan.pairs else None
    base_run = paired_base or next(reversed(plan.base_runs), None)
    changed = {}
    if base_run:
        head_id = plan.head_runs[-1].id
        versions = reader.versions([base_run.id, head_id])
        changed = changed_versions(versions[base_run.id], versions[head_id])
    return MachineBaseline(
        name=plan.machine.name,
        device=plan.machine.device,
        base=catalog.revision(plan.baseline.sha, paired_base) if base_run else None,
        commits_back=plan.baseline.commits_back,
        merge_base=plan.baseline.merge_base,
        changed_versions=changed,
    )
