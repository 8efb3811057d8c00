"""Comparisons of what the store holds."""

from collections import Counter
from collections.abc import Iterable, Sequence

from poolservice.catalog import Catalog, catalog_of
from poolservice.compare.commands import command_of
from poolservice.compare.kernels import attach_kernel_changes
from poolservice.compare.machine_report import BAD_NEWS, MachineReport, bad_cases_of, machine_report
from poolservice.compare.plan import Gap, Plan, plan_across, plan_commit, plan_runs
from poolservice.compare.report import build_comparison, qualify
from poolservice.compare.shards import missing_shards
from poolservice.comparison import Comparison, Revision, Verdict
from poolservice.errors import InvalidInput, NotFound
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


def prepare(
    catalog: Catalog,
    *,
    head: str | None = None,
    base: str | None = None,
    run: str | None = None,
    group: str | None = None,
    machine: str | None = None,
    device: str | None = None,
    base_machine: str | None = None,
    base_device: str | None = None,
) -> tuple[Revision, list[Plan]]:
    """Answer the question of the API and the pages. What it could not honour, it refuses."""
    if sum(map(bool, (head, run, group))) != 1:
        raise InvalidInput("head", "give one of `head`, `run` and `group`")
    if not head:
        if machine or device or base_machine or base_device:
            raise InvalidInput("head", "a run or a group has its own machine; give `head` to choose one")
        sha = catalog.resolve(base, "base") if base else None
        return prepare_run(catalog, run, sha) if run else prepare_group(catalog, group or "", sha)
    if base_machine or base_device:
        ours = catalog.one_machine(machine, device, "machine")
        theirs = catalog.one_machine(base_machine or ours.name, base_device, "base_machine")
        return prepare_machines(catalog, head, base, ours, theirs)
    return prepare_commits(catalog, head, base, machine, device)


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
    return catalog.revision(sha), plan_commit(catalog, sha, base_sha, machine, device)


def prepare_machines(
    catalog: Catalog, head: str, base: str | None, machine: StoredMachine, base_machine: StoredMachine
) -> tuple[Revision, list[Plan]]:
    """Compare `head` on one machine with `base`, by default the same commit, on another."""
    sha = catalog.resolve(head, "head")
    base_sha = catalog.resolve(base, "base") if base else sha
    return catalog.revision(sha), [plan_across(catalog, sha, base_sha, machine, base_machine)]


def prepare_run(catalog: Catalog, run_id: str, base: str | None = None) -> tuple[Revision, list[Plan]]:
    """A run that was too large for one upload is stored in parts, which are judged together."""
    names = () if run_id in catalog.runs else catalog.runs
    parts = {number: catalog.runs[name] for name in names if (number := part_number(name, run_id))}
    first, *others = list(parts.values()) or [catalog.run(run_id)]
    is_part = first.shard_group is not None and not (parts and first.shard_group == run_id)
    plan = plan_runs(catalog, [first, *others], base)._replace(is_part=is_part, gaps=_gaps(parts))
    return catalog.revision(first.sha, first), [plan]


def _full_name(catalog: Catalog, group: str) -> str:
    """A CI matrix adds "/" and its own name to a group. That may be left out while there is only one."""
    names = {run.shard_group or "" for run in catalog.runs.values()}
    longer = [] if group in names else sorted(name for name in names if name.startswith(f"{group}/"))
    if longer[1:]:
        raise InvalidInput("group", f"several jobs share {group!r}; name one of {', '.join(longer[:10])}")
    return longer[0] if longer else group


def prepare_group(catalog: Catalog, group: str, base: str | None = None) -> tuple[Revision, list[Plan]]:
    group = _full_name(catalog, group)
    shards = [run for run in catalog.runs.values() if run.shard_group == group]
    if not shards:
        raise NotFound("group", f"{group!r} has no run in this project")

    def subject_of(run: StoredRun) -> tuple[object, ...]:
        other = catalog.base_sides.get(run.name)
        return run.sha, run.dirty, run.environment, other and (other.sha, other.environment)

    # A group's name may come back, in a later job. The latest is meant.
    shards = [run for run in shards if subject_of(run) == subject_of(shards[-1])]
    machine_ids = dict.fromkeys(run.machine_id for run in shards)
    plans = [
        plan_runs(catalog, [run for run in shards if run.machine_id == found], base) for found in machine_ids
    ]
    gaps = _gaps(run.shard for run in shards)
    plans = [plan._replace(is_part=len(plans) > 1, gaps=gaps) for plan in plans]
    return catalog.revision(shards[-1].sha, shards[-1]), plans


def _gaps(shards: Iterable[str | None]) -> tuple[Gap, ...]:
    text = missing_shards(shards)
    return (Gap(text, ()),) if text else ()


def whole_of(catalog: Catalog, plans: Sequence[Plan]) -> list[Plan]:
    """Return the plans for the whole commit of which these show a part, or none if they are of no commit."""
    run = plans[0].runs[0]
    return plan_commit(catalog, run.sha, None, None) if run.counts and run.sha else []


def carry_out(reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]) -> Comparison:
    reports = [machine_report(reader, catalog, plan) for plan in plans]
    notes: list[str] = []
    for report in reports:
        lead = f"{report.machine.name} ({report.machine.device}): " * (len(plans) > 1)
        notes += [
            lead + note for note in (report.notes if report.machine.base or not lead else ["No baseline."])
        ]
    comparison = build_comparison(
        catalog.project.name,
        head,
        [report.machine for report in reports],
        [report.cases for report in reports],
        notes,
        expects_every_case=plans[0].is_of_commit,
    )
    for case in comparison.cases if plans[0].is_of_commit else ():
        case.reproduce = command_of(case, head)
    for plan in plans:
        if after := reader.kernels([run.id for run in plan.head_runs]):
            before = reader.kernels([run.id for run in plan.base_runs])
            attach_kernel_changes(comparison, before, after, (plan.machine.name, plan.machine.device))

    lack = next(filter(None, (report.lack for report in reports)), None)
    return qualify(comparison, lack, _elsewhere(reader, catalog, plans, reports))


def _elsewhere(
    reader: Reader, catalog: Catalog, plans: Sequence[Plan], reports: Sequence[MachineReport]
) -> Counter[Verdict]:
    """Count the bad news of the head's commit that these reports do not show."""
    # What reads the same runs against the same bases finds the same, and need not be judged again.
    read = {(plan.runs, plan.history, plan.pairs) for plan in plans if plan.has_default_base}
    findings = (item for report in reports for item in report.findings.standing.items())
    shown = {series_id for series_id, finding in findings if finding.verdict in BAD_NEWS}
    return Counter(
        verdict
        for plan in whole_of(catalog, plans)
        if (plan.runs, plan.history, plan.pairs) not in read
        for series_id, verdict in bad_cases_of(reader, catalog, plan).items()
        if series_id not in shown
    )
