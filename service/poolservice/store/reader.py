"""Every query that reads results. One reader sees one state of the database."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa

from poolservice.commit_graph import Node
from poolservice.errors import NotFound
from poolservice.kernel_facts import KernelFacts
from poolservice.recent import Recent
from poolservice.run_format import Result, Status
from poolservice.store import schema
from poolservice.store.database import rows_where_in
from poolservice.store.ingest import digest_of
from poolservice.store.memory import Memory
from poolservice.store.packing import Medians, unpack_kernels, unpack_medians, unpack_samples
from poolservice.store.records import Outline, Project, Series, StoredMachine, StoredRun
from poolservice.store.schema import commits, machines, projects, results, run_medians, runs, series
from poolservice.store.series_index import SeriesIndex

Record = TypeVar("Record", Project, StoredMachine, StoredRun, Series)
_RESULTS_WITH_SERIES = results.join(series, results.c.series_id == series.c.id)
_ROWS_AT_ONCE = 5000


def _columns(fields: Sequence[str], *tables: sa.Table) -> list[sa.ColumnElement[Any]]:
    return [next(table.c[field] for table in tables if field in table.c) for field in fields]


def _select(kind: type[Record], table: sa.Table, *where: Any) -> sa.Select[Any]:
    """Select the columns that the record's fields name, oldest row first."""
    return sa.select(*_columns(kind._fields, table)).where(*where).order_by(table.c.id)


def _whole_results() -> sa.Select[Any]:
    columns = _columns(("series_id", *Result.model_fields), results, series)
    return sa.select(*columns).select_from(_RESULTS_WITH_SERIES)


def _by_series(rows: Iterable[Any]) -> dict[int, Result]:
    found = {}
    for series_id, *values in rows:
        fields = dict(zip(Result.model_fields, values, strict=True))
        fields.update(samples=unpack_samples(fields["samples"]), clocks=fields["clocks"] or {})
        found[series_id] = Result.model_construct(**fields)
    return found


@dataclass(frozen=True)
class Reader:
    connection: sa.Connection
    memory: Memory  # Outlives the reader.
    began: float  # On the monotonic clock, before the snapshot was taken.
    # A reader that lasts into a new epoch goes on with what it had.
    _kept: dict[tuple[int, int], dict[Hashable, Any]] = field(default_factory=dict)

    def kept(self, project: Project) -> dict[Hashable, Any]:
        """Return what is remembered of a project. It is emptied by every write but a new run."""
        if (key := (project.id, project.epoch)) not in self._kept:
            self._kept[key] = self.memory.of(project).kept
        return self._kept[key]

    def remembered(self, name: str, project: Project, size: int) -> Recent[Any]:
        """Return a cache among what is `kept`."""
        found: Recent[Any] = self.kept(project).setdefault(name, Recent(size))
        return found

    def forget(self) -> None:
        self.memory.clear()
        self._kept.clear()

    def _records(self, kind: type[Record], table: sa.Table, *where: Any) -> list[Record]:
        return list(map(kind._make, self.connection.execute(_select(kind, table, *where)).all()))

    def projects(self) -> list[Project]:
        return self._records(Project, projects)

    def project(self, name: str) -> Project:
        if found := self._records(Project, projects, projects.c.name == name):
            return found[0]
        raise NotFound("project", f"no run of {name!r} is stored")

    def machines(self, project: Project) -> list[StoredMachine]:
        return self._records(StoredMachine, machines, machines.c.project_id == project.id)

    def runs(self, project: Project, from_id: int = 0) -> list[StoredRun]:
        """Return the project's runs in the order of their arrival, withdrawn ones too."""
        return self._records(StoredRun, runs, runs.c.project_id == project.id, runs.c.id >= from_id)

    def commits(self, project: Project, from_run_id: int = 0) -> dict[str, Node]:
        query = sa.select(*_columns(("sha", *Node._fields), commits)).where(
            commits.c.project_id == project.id, commits.c.told_by >= from_run_id
        )
        return {
            sha: Node(parents.split(), time, subject)
            for sha, parents, time, subject in self.connection.execute(query).all()
        }

    def series(self, project: Project) -> SeriesIndex:
        index: SeriesIndex = self.kept(project).setdefault("series", SeriesIndex())
        with index.growing:
            if index.stamp != project.stamp:
                of_project = series.c.machine_id.in_(
                    sa.select(machines.c.id).filter_by(project_id=project.id)
                )
                query = _select(
                    Series, series, of_project, series.c.id > (index.all[-1].id if index.all else 0)
                )
                for row in self.connection.execute(query).yield_per(_ROWS_AT_ONCE):
                    index.add(Series._make(row))
                index.stamp = project.stamp
                self.memory.weigh(project, series=len(index.all))
        return index

    def archived(self, project: Project) -> frozenset[int]:
        joined = schema.archived_series.join(series).join(machines)
        query = sa.select(series.c.id).select_from(joined).where(machines.c.project_id == project.id)
        return frozenset(self.connection.scalars(query))

    def outlines(self, run_id: int, index: SeriesIndex, *, only_faults: bool = False) -> list[Outline]:
        """`only_faults` leaves out all but the subjects that were wrong or failed."""
        own = _columns(("series_id", *Outline._fields[7:]), results)
        query = sa.select(*own).where(results.c.run_id == run_id).order_by(results.c.series_id)
        if only_faults:
            query = query.where(results.c.status != "ok", results.c.role == "subject")
        return [Outline(row[0], *index[row[0]][2:], *row[1:]) for row in self.connection.execute(query).all()]

    def versions(self, run_ids: Sequence[int]) -> dict[int, dict[str, str]]:
        query = sa.select(runs.c.id, runs.c.versions)
        return dict(self._where_in(query, runs.c.id, run_ids))

    def kernels(self, run_ids: Sequence[int]) -> list[KernelFacts]:
        """Return what these runs said of their kernels, oldest run first."""
        linked, reports = schema.run_kernels, schema.kernel_reports
        query = sa.select(reports.c.facts).join_from(linked, reports).order_by(linked.c.run_id)
        packed = dict.fromkeys(row[0] for row in self._where_in(query, linked.c.run_id, sorted(run_ids)))
        return [facts for report in packed for facts in unpack_kernels(report)]

    def medians(self, run_ids: Sequence[int]) -> Medians:
        """Return every process's median in these runs, oldest run first."""
        query = sa.select(run_medians.c.medians).order_by(run_medians.c.run_id)
        return unpack_medians(row[0] for row in self._where_in(query, run_medians.c.run_id, sorted(run_ids)))

    def medians_by_run(self, run_ids: Sequence[int]) -> dict[int, Medians]:
        rows = self._where_in(sa.select(run_medians), run_medians.c.run_id, run_ids)
        return {run_id: unpack_medians([packed]) for run_id, packed in rows}

    def results(self, run_id: int, case_keys: Sequence[str] | None = None) -> dict[int, Result]:
        """Return a run's results by series id: all, or every impl of some cases."""
        query = _whole_results().where(results.c.run_id == run_id)
        rows = (
            self.connection.execute(query.order_by(results.c.series_id)).all()
            if case_keys is None
            else self._where_in(query, series.c.case_digest, [digest_of(key) for key in case_keys])
        )
        return _by_series(rows)

    def series_in(self, run_ids: Sequence[int]) -> set[int]:
        query = sa.select(results.c.series_id).distinct()
        return {row[0] for row in self._where_in(query, results.c.run_id, run_ids)}

    def timings(self, run_ids: Sequence[int], series_id: int) -> dict[int, tuple[Status, bytes]]:
        """Return one series' statuses and packed samples by run id."""
        query = sa.select(results.c.run_id, results.c.status, results.c.samples).filter_by(
            series_id=series_id
        )
        found = self._where_in(query, results.c.run_id, run_ids)
        return {run_id: (status, samples) for run_id, status, samples in found}

    def _where_in(self, query: Any, column: sa.Column[Any], values: Sequence[Any]) -> Sequence[Any]:
        return rows_where_in(self.connection, query, column, values)
