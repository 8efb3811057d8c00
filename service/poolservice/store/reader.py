"""Every query that reads results. One reader sees one state of the database."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from poolservice.commit_graph import Node
from poolservice.errors import NotFound
from poolservice.run_format import Better, Result, Role, Status
from poolservice.store.database import chunks
from poolservice.store.ingest import digest_of
from poolservice.store.packing import Medians, unpack_medians, unpack_samples
from poolservice.store.schema import commits, machines, projects, results, run_medians, runs, series


class Project(NamedTuple):
    id: int
    name: str
    default_branch: str | None


class StoredMachine(NamedTuple):
    id: int
    name: str
    device: str


class StoredRun(NamedTuple):
    """A run, or one side of a paired run."""

    id: int
    name: str
    side: str
    machine_id: int
    sha: str | None
    branch: str | None
    merge_base: str | None
    counts: bool
    dirty: bool
    environment: str | None
    received: float
    result_count: int
    copy_bytes_per_s: float | None


class Series(NamedTuple):
    id: int
    machine_id: int
    name: str
    impl: str
    params: dict[str, Any]
    unit: str
    better: Better


class Outline(NamedTuple):
    """A result without its samples."""

    series_id: int
    case_digest: bytes
    name: str
    impl: str
    params: dict[str, Any]
    unit: str
    better: Better
    status: Status
    role: Role
    peak_memory_bytes: int | None
    error: str | None
    reproduce: str | None


class Timing(NamedTuple):
    status: Status
    samples: list[list[float]]


Record = TypeVar("Record", Project, StoredMachine, StoredRun, Series, Outline)
_RESULTS_WITH_SERIES = results.join(series)


def _columns(fields: Sequence[str], *tables: sa.Table) -> list[sa.ColumnElement[Any]]:
    return [next(table.c[field] for table in tables if field in table.c) for field in fields]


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

    def _records(self, kind: type[Record], source: sa.Table | sa.Join, *where: Any) -> list[Record]:
        """Select the columns that the record's fields name, in the order of the first."""
        columns = _columns(kind._fields, *([source] if isinstance(source, sa.Table) else [results, series]))
        query = sa.select(*columns).select_from(source).where(*where).order_by(columns[0])
        return list(map(kind._make, self.connection.execute(query).all()))

    def projects(self) -> list[Project]:
        return self._records(Project, projects)

    def project(self, name: str) -> Project:
        if found := self._records(Project, projects, projects.c.name == name):
            return found[0]
        raise NotFound("project", f"no run of {name!r} is stored")

    def machines(self, project: Project) -> list[StoredMachine]:
        return self._records(StoredMachine, machines, machines.c.project_id == project.id)

    def runs(self, project: Project) -> list[StoredRun]:
        """Return the project's runs in the order of their arrival."""
        return self._records(StoredRun, runs, runs.c.project_id == project.id)

    def commits(self, project: Project) -> dict[str, Node]:
        query = sa.select(*_columns(("sha", *Node._fields), commits)).filter_by(project_id=project.id)
        return {
            sha: Node(parents.split(), time, subject)
            for sha, parents, time, subject in self.connection.execute(query).all()
        }

    def series(self, machine_ids: Sequence[int], name: str | None, impl: str | None) -> list[Series]:
        named = [series.c[column] == value for column, value in (("name", name), ("impl", impl)) if value]
        return self._records(Series, series, series.c.machine_id.in_(machine_ids), *named)

    def outlines(self, run_id: int) -> list[Outline]:
        return self._records(Outline, _RESULTS_WITH_SERIES, results.c.run_id == run_id)

    def versions(self, run_ids: Sequence[int]) -> dict[int, dict[str, str]]:
        query = sa.select(runs.c.id, runs.c.versions)
        return {row.id: row.versions for row in self._where_in(query, runs.c.id, run_ids)}

    def medians(self, run_ids: Sequence[int]) -> Medians:
        """Return every process's median in these runs, oldest run first."""
        query = sa.select(run_medians.c.medians).order_by(run_medians.c.run_id)
        return unpack_medians(row[0] for row in self._where_in(query, run_medians.c.run_id, sorted(run_ids)))

    def results(self, run_id: int, case_keys: Sequence[str] | None = None) -> dict[int, Result]:
        """Return a run's results by series id: all, or every impl of some cases."""
        query = _whole_results().where(results.c.run_id == run_id)
        rows = (
            self.connection.execute(query.order_by(results.c.series_id)).all()
            if case_keys is None
            else self._where_in(query, series.c.case_digest, [digest_of(key) for key in case_keys])
        )
        return _by_series(rows)

    def wrong_results(self, run_ids: Sequence[int]) -> dict[int, Result]:
        """Return, by series id, the latest result of each subject that was wrong in any of these runs."""
        query = _whole_results().where(results.c.status == "wrong", results.c.role == "subject")
        query = query.order_by(results.c.run_id, results.c.series_id)
        return _by_series(self._where_in(query, results.c.run_id, sorted(run_ids)))

    def timings(self, run_ids: Sequence[int], series_id: int) -> dict[int, Timing]:
        """Return one series' results by run id."""
        query = sa.select(results.c.run_id, results.c.status, results.c.samples).filter_by(
            series_id=series_id
        )
        return {
            run_id: Timing(status, unpack_samples(samples))
            for run_id, status, samples in self._where_in(query, results.c.run_id, run_ids)
        }

    def _where_in(self, query: Any, column: sa.Column[Any], values: Sequence[Any]) -> Iterator[Any]:
        for part in chunks(values):
            yield from self.connection.execute(query.where(column.in_(part))).all()
