"""Each series' values along a branch, a point for each commit."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from pydantic import BaseModel, Field

from poolservice import limits
from poolservice.catalog import Catalog, catalog_of
from poolservice.compare.cases import merge_reruns
from poolservice.compare.report import changed_versions
from poolservice.comparison import Revision
from poolservice.errors import InvalidInput
from poolservice.measurements import typical_value
from poolservice.run_format import Better, Status
from poolservice.store import Store
from poolservice.store.reader import Reader
from poolservice.store.records import Series


class HistoryPoint(BaseModel):
    """All runs of one commit together."""

    commit: Revision
    status: Status
    value: float | None = Field(description="The median of `processes`; null if wrong or failed.")
    processes: list[float] = Field(description="Each process's median.")
    changed_versions: dict[str, tuple[str | None, str | None]] = Field(description="Since the point before.")


class SeriesHistory(BaseModel):
    name: str
    impl: str
    params: dict[str, Any]
    machine: str
    device: str
    unit: str
    better: Better
    points: list[HistoryPoint] = Field(description="Oldest first.")


class History(BaseModel):
    project: str
    total: int = Field(description="How many series match, on all pages.")
    series: list[SeriesHistory]


def read_history(
    store: Store,
    project: str,
    *,
    name: str | None = None,
    impl: str | None = None,
    params: Sequence[str] = (),
    machine: str | None = None,
    head: str | None = None,
    commits: int = 1000,
    limit: int = 100,
    offset: int = 0,
) -> History:
    """Follow the matching series up to `head`, or along the default branch. `params` are `AXIS=VALUE`."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        machine_ids = {found.id for found in catalog.machines_named(machine)}
        matching = reader.series(catalog.project).find(
            machine_ids=machine_ids, name=name, impl=impl, params=params, without=catalog.archived
        )
        lines = _Lines(reader, catalog, catalog.line(head), commits)
        page = matching[offset : offset + limit]
        if len(page) * lines.longest > limits.POINTS_PER_HISTORY:
            raise InvalidInput(
                "limit", f"over {limits.POINTS_PER_HISTORY:,} points; lower `limit` or `commits`"
            )
        return History(project=project, total=len(matching), series=list(map(lines.history, page)))


class _Lines:
    """What the series of one request share: for each machine, the measured commits and their versions."""

    def __init__(self, reader: Reader, catalog: Catalog, newest_first: Sequence[str], commits: int) -> None:
        self._reader = reader
        self._catalog = catalog
        self._shas = {
            machine_id: [sha for sha in newest_first if sha in singles][:commits][::-1]
            for machine_id, singles in catalog.singles.items()
        }
        self.longest = max(map(len, self._shas.values()), default=0)
        self._revisions = {sha: catalog.revision(sha) for shas in self._shas.values() for sha in shas}
        self._versions: dict[int, dict[str, str]] = {}

    def history(self, series: Series) -> SeriesHistory:
        singles, shas = self._catalog.singles[series.machine_id], self._shas.get(series.machine_id, [])
        found = self._reader.timings([run.id for sha in shas for run in singles[sha]], series.id)
        self._versions |= self._reader.versions([run_id for run_id in found if run_id not in self._versions])
        # A pair adds no time to a history, but a wrong answer in it stands.
        paired = {run.id: sha for sha in shas for run in self._catalog.paired_sides(series.machine_id, sha)}
        faults = {
            paired[run_id]: timing
            for run_id, timing in self._reader.timings(list(paired), series.id).items()
            if timing.status == "wrong" and not timing.samples
        }
        points: list[HistoryPoint] = []
        previous = None
        for sha in shas:
            run_ids = [run.id for run in singles[sha] if run.id in found]
            if not run_ids:
                continue
            standing = merge_reruns((series.id, found[run_id]) for run_id in run_ids)[series.id]
            standing = faults.get(sha, standing)
            samples = [process for run_id in run_ids for process in found[run_id].samples if standing.samples]
            versions = self._versions[run_ids[-1]]
            point = HistoryPoint(
                commit=self._revisions[sha],
                status=standing.status,
                value=typical_value(samples),
                processes=list(map(median, samples)),
                changed_versions={}
                if previous in (None, versions)
                else changed_versions(previous or {}, versions),
            )
            points.append(point)
            previous = versions
        machine = self._catalog.machines[series.machine_id]
        return SeriesHistory(**series._asdict(), machine=machine.name, device=machine.device, points=points)
