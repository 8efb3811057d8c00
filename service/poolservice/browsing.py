"""Lists of a project's machines, commits, runs and series, and one run as a document."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from poolservice.catalog import Catalog, catalog_of
from poolservice.errors import NotFound
from poolservice.listings import (
    CommitInfo,
    CommitList,
    MachineInfo,
    MachineList,
    RunInfo,
    RunList,
    SeriesInfo,
    SeriesList,
)
from poolservice.run_format import Commit, Machine, Run, Side
from poolservice.store import Store
from poolservice.store.reader import Reader
from poolservice.store.records import Series, StoredMachine, StoredRun
from poolservice.store.result_rows import clocks_of, readable_results


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which series and runs are meant. None is any."""

    machine: str | None = None
    device: str | None = None
    name: str | None = None
    impl: str | None = None
    param: Sequence[str] = ()  # Each is AXIS=VALUE.
    commit: str | None = None
    branch: str | None = None
    group: str | None = None
    run: str | None = None

    @property
    def names_cases(self) -> bool:
        return bool(self.name or self.impl or self.param)

    def machine_ids(self, catalog: Catalog) -> set[int]:
        return {found.id for found in catalog.machines_named(self.machine, self.device)}

    def series(self, reader: Reader, catalog: Catalog, archived: bool | None = None) -> list[Series]:
        """The list is shared: never change it. The last one is kept, so that paging finds it only once."""
        kept, asked = reader.kept(catalog.project), (catalog.project.stamp, self, archived)
        last: tuple[object, list[Series]] | None = kept.get("selected")
        if last is None or last[0] != asked:
            kept["selected"] = last = asked, self._find_series(reader, catalog, archived)
        return last[1]

    def _find_series(self, reader: Reader, catalog: Catalog, archived: bool | None) -> list[Series]:
        found = reader.series(catalog.project).find(
            machine_ids=self.machine_ids(catalog), name=self.name, impl=self.impl, params=self.param
        )
        if archived is None or not (archived or catalog.archived):
            return found
        return [series for series in found if (series.id in catalog.archived) == archived]

    def runs(self, catalog: Catalog, among: Iterable[StoredRun]) -> list[StoredRun]:
        machine_ids = self.machine_ids(catalog)
        sha = self.commit and catalog.resolve(self.commit, "commit")
        return [
            run
            for run in among
            if run.machine_id in machine_ids
            and sha in (None, run.sha)
            and self.branch in (None, run.branch)
            and self.group in (None, run.shard_group)
            and self.run in (None, run.name)
        ]


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def list_machines(store: Store, project: str, *, limit: int = 100, offset: int = 0) -> MachineList:
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        machines = catalog.machines_named(None)
        hardware = _hardware(reader, catalog, machines[offset : offset + limit])
    counts = Counter(run.machine_id for run in catalog.runs.values())
    received = {run.machine_id: run.received for run in catalog.runs.values()}
    page = [
        MachineInfo(
            name=machine.name,
            device=machine.device,
            runs=counts[machine.id],
            last_received=_time(received[machine.id]) if machine.id in received else None,
            hardware=hardware.get(machine.id),
        )
        for machine in machines[offset : offset + limit]
    ]
    return MachineList(total=len(machines), machines=page)


def _hardware(reader: Reader, catalog: Catalog, machines: Iterable[StoredMachine]) -> dict[int, str]:
    """Imports and older runners do not describe the hardware, so the last run alone would not do."""
    recent: dict[int, deque[int]] = {machine.id: deque(maxlen=20) for machine in machines}
    for run in catalog.runs.values():
        if run.machine_id in recent:
            recent[run.machine_id].append(run.id)
    versions = reader.versions([run_id for run_ids in recent.values() for run_id in run_ids])
    return {
        machine_id: versions[run_id]["hardware"]
        for machine_id, run_ids in recent.items()
        for run_id in run_ids
        if "hardware" in versions[run_id]
    }


def list_commits(
    store: Store,
    project: str,
    selection: Selection,
    *,
    head: str | None = None,
    unmeasured: bool = False,
    limit: int = 100,
    offset: int = 0,
) -> CommitList:
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
    machine_ids = selection.machine_ids(catalog)
    runs = Counter(
        run.sha for found in catalog.by_commit.values() for run in found if run.machine_id in machine_ids
    )
    shas = [sha for sha in catalog.line(head) if unmeasured or sha in runs]
    page = [
        CommitInfo(**vars(catalog.revision(sha)), parents=catalog.graph[sha].parents, runs=runs[sha])
        for sha in shas[offset : offset + limit]
    ]
    return CommitList(total=len(shas), commits=page)


def list_runs(
    store: Store,
    project: str,
    *,
    withdrawn: bool = False,
    limit: int = 100,
    offset: int = 0,
    machine: str | None = None,
    device: str | None = None,
    commit: str | None = None,
    branch: str | None = None,
    group: str | None = None,
) -> RunList:
    selection = Selection(machine=machine, device=device, commit=commit, branch=branch, group=group)
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
    runs = selection.runs(catalog, reversed((catalog.withdrawn if withdrawn else catalog.runs).values()))
    return RunList(total=len(runs), runs=[_run_info(catalog, run) for run in runs[offset : offset + limit]])


def _run_info(catalog: Catalog, run: StoredRun) -> RunInfo:
    base, machine = catalog.base_sides.get(run.name), catalog.machines[run.machine_id]
    return RunInfo(
        id=run.name,
        commit=catalog.revision(run.sha, run),
        base=catalog.revision(base.sha, base) if base else None,
        machine=machine.name,
        device=machine.device,
        group=run.shard_group,
        shard=run.shard,
        counts=run.counts,
        withdrawn=run.withdrawn,
        received=_time(run.received),
        results=run.result_count,
    )


def describe_run(store: Store, project: str, run_id: str) -> RunInfo:
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
    if run := catalog.runs.get(run_id) or catalog.withdrawn.get(run_id):
        return _run_info(catalog, run)
    raise NotFound("run", f"{run_id!r} is no run of this project")


def read_run(store: Store, project: str, run_id: str) -> Run:
    """Return a stored run as a document that any server accepts. It names no ancestors but its parents."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        run, base = catalog.run(run_id), catalog.base_sides.get(run_id)
        machine = catalog.machines[run.machine_id]
        return Run.model_construct(
            **vars(_side(reader, catalog, run)),
            id=run_id,
            project=project,
            machine=Machine(
                name=machine.name,
                device=machine.device,
                copy_bytes_per_s=run.copy_bytes_per_s,
                clocks=clocks_of(reader, run.id),
            ),
            default_branch=catalog.project.default_branch,
            repository=catalog.project.repository,
            group=run.shard_group,
            shard=run.shard,
            base=_side(reader, catalog, base) if base else None,
        )


def _side(reader: Reader, catalog: Catalog, run: StoredRun) -> Side:
    commit = None
    if run.sha:
        node = catalog.graph[run.sha]
        commit = Commit(
            sha=run.sha,
            parents=node.parents,
            time=None if node.time is None else _time(node.time),
            subject=node.subject,
            branch=run.branch,
            merge_base=run.merge_base,
        )
    return Side.model_construct(
        commit=commit,
        results=readable_results(reader, run.id),
        dirty=run.dirty,
        environment=run.environment,
        versions=reader.versions([run.id])[run.id],
        kernels=reader.kernels([run.id]),
    )


def list_series(
    store: Store,
    project: str,
    selection: Selection,
    *,
    archived: bool = False,
    limit: int = 100,
    offset: int = 0,
) -> SeriesList:
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        found = selection.series(reader, catalog, archived)
    page = []
    for series in found[offset : offset + limit]:
        machine = catalog.machines[series.machine_id]
        page.append(SeriesInfo(**series._asdict(), machine=machine.name, device=machine.device))
    return SeriesList(total=len(found), series=page)
