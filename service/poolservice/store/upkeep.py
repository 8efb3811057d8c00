"""Changes that people make to what is stored: withdrawing, archiving, publishing and thinning."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import sqlalchemy as sa

from poolservice.errors import Conflict, NotFound
from poolservice.run_format import Ancestor, Run
from poolservice.store import alerts, schema
from poolservice.store.database import Database, chunks, insert_rows
from poolservice.store.ingest import add_commits, describe_project, new_stamp
from poolservice.store.packing import SampleTable
from poolservice.store.schema import archived_series, projects, results, runs

_IS_DELETED = ~sa.exists().where(schema.run_medians.c.run_id == runs.c.id)
_TOLD_BY_AN_IMPORT = 0  # In place of a run's id, where an import added to a commit but stored no run.


@contextmanager
def _changing(database: Database, project: str) -> Iterator[tuple[sa.Connection, int]]:
    """Yield a transaction and the project's id. A new epoch voids what any server has cached."""
    with database.writing(f"project {project}") as connection:
        update = sa.update(projects).filter_by(name=project).values(stamp=new_stamp(), epoch=new_stamp())
        project_id = connection.scalar(update.returning(projects.c.id))
        if project_id is None:
            raise NotFound("project", f"no run of {project!r} is stored")
        yield connection, project_id


def add_ancestry(
    database: Database,
    project: str,
    commits: Sequence[Ancestor],
    longer: Mapping[str, str],
    branches: Mapping[int, str],
) -> None:
    with _changing(database, project) as (connection, project_id):
        described = _lengthen_shas(connection, project_id, longer) if longer else []
        for run_id, branch in branches.items():
            connection.execute(sa.update(runs).filter_by(id=run_id), {"branch": branch})
        if not (
            add_commits(connection, project_id, _TOLD_BY_AN_IMPORT, [*commits, *described])
            or longer
            or branches
        ):
            connection.rollback()  # Keeps the epoch, and so the caches.


def _lengthen_shas(connection: sa.Connection, project_id: int, longer: Mapping[str, str]) -> list[Ancestor]:
    """Rename commits everywhere. Return what the rows of their short names said."""
    table, described = schema.commits, []
    for row in connection.execute(sa.select(table).filter_by(project_id=project_id)).all():
        parents = [longer.get(sha, sha) for sha in row.parents.split()]
        own = {"project_id": project_id, "sha": row.sha}
        if row.sha in longer:
            connection.execute(sa.delete(table).filter_by(**own))
            time = None if row.time is None else datetime.fromtimestamp(row.time, UTC)
            described.append(
                Ancestor.model_construct(sha=longer[row.sha], parents=parents, time=time, subject=row.subject)
            )
        elif parents != row.parents.split():
            connection.execute(sa.update(table).filter_by(**own), {"parents": " ".join(parents)})
    query = sa.select(*runs.c["id", "sha", "merge_base"]).filter_by(project_id=project_id)
    for run_id, sha, fork in connection.execute(query).all():
        if sha in longer or fork in longer:
            changes = {"sha": longer.get(sha, sha), "merge_base": longer.get(fork, fork)}
            connection.execute(sa.update(runs).filter_by(id=run_id), changes)
    alerts.lengthen_shas(connection, project_id, longer)
    return described


def describe_again(database: Database, run: Run) -> None:
    """Take the repository and the default branch from a run whose results are stored already."""
    with _changing(database, run.project) as (connection, project_id):
        described = sa.select(projects.c.repository, projects.c.default_branch).filter_by(id=project_id)
        before = connection.execute(described).one()
        describe_project(connection, project_id, run)
        if connection.execute(described).one() == before:
            connection.rollback()  # Keeps the epoch, and so the caches.


def set_public(database: Database, project: str, public: bool) -> None:
    with _changing(database, project) as (connection, project_id):
        connection.execute(sa.update(projects).filter_by(id=project_id).values(public=public))


def set_withdrawn(
    database: Database, project: str, names: Sequence[str], withdrawn: bool, erase: bool
) -> None:
    with _changing(database, project) as (connection, project_id):
        for run in names:
            update = sa.update(runs).filter_by(project_id=project_id, name=run).values(withdrawn=withdrawn)
            sides = connection.scalars(update.returning(runs.c.id)).all()
            if not sides:
                raise NotFound("run", f"{run!r} is no run of this project")
            if not withdrawn and connection.scalar(
                sa.select(runs.c.id).where(runs.c.id.in_(sides), _IS_DELETED)
            ):
                raise Conflict("run", f"{run!r} was deleted; import it again, or send it under a new id")
            for table in (results, schema.run_medians, schema.run_kernels) if erase else ():
                connection.execute(sa.delete(table).where(table.c.run_id.in_(sides)))


def deleted_runs(connection: sa.Connection, project_id: int) -> set[str]:
    query = sa.select(runs.c.name).filter_by(project_id=project_id, withdrawn=True).where(_IS_DELETED)
    return set(connection.scalars(query))


def forget_deleted(database: Database, project: str, run: str, sha: str | None) -> None:
    """Make room for a repeated import: free a run's id, and drop what only deleted runs said of `sha`."""
    with _changing(database, project) as (connection, project_id):
        own = runs.c.project_id == project_id
        # The row stays, since commits name it as their teller.
        connection.execute(
            sa.update(runs).where(own, runs.c.name == run, _IS_DELETED), {"name": f"deleted-{new_stamp():x}"}
        )
        query = sa.select(runs.c.id, _IS_DELETED).where(own, runs.c.sha == sha)
        is_deleted: dict[int, bool] = dict(connection.execute(query).all())
        if is_deleted and all(is_deleted.values()):
            told = schema.commits.c.told_by.in_([_TOLD_BY_AN_IMPORT, *is_deleted])
            connection.execute(
                sa.delete(schema.commits).filter_by(project_id=project_id, sha=sha).where(told)
            )


def plain_versions(database: Database, project: str, proposed: Mapping[str, str]) -> dict[str, str]:
    """Return each benchmark's version whose series have no `version` axis. The first one proposed stays."""
    table = schema.benchmark_versions
    with database.writing(f"project {project}") as connection:
        query = sa.select(table.c.name, table.c.version).filter_by(project=project)
        known: dict[str, str] = dict(map(tuple, connection.execute(query)))
        insert_rows(
            connection, table, [(project, *entry) for entry in proposed.items() if entry[0] not in known]
        )
    return {**proposed, **known}


def set_archived(database: Database, project: str, series_ids: Sequence[int], archived: bool) -> int:
    with _changing(database, project) as (connection, project_id):
        changed = 0
        for part in chunks(series_ids):
            own = sa.select(schema.series.c.id).join(schema.machines).filter_by(project_id=project_id)
            own = own.where(schema.series.c.id.in_(part))
            if archived:
                active = own.where(~sa.exists().where(archived_series.c.series_id == schema.series.c.id))
                change: sa.Insert | sa.Delete = sa.insert(archived_series).from_select(["series_id"], active)
            else:
                change = sa.delete(archived_series).where(archived_series.c.series_id.in_(own))
            changed += len(connection.execute(change.returning(archived_series.c.series_id)).all())
        return changed


def thin(database: Database, project: str, received_before: float) -> int:
    """Keep only each process's median, which is all that verdicts and histories read. Count the runs.

    Paired runs stay whole: their verdicts divide sample by sample.
    """
    old = (
        sa.select(runs.c.id)
        .filter_by(side="single", thinned=False)
        .join(projects)
        .where(projects.c.name == project)
    )
    with database.reading() as connection:
        run_ids = connection.scalars(old.where(runs.c.received < received_before)).all()
    for run_id in run_ids:  # A transaction each, so that uploads go on meanwhile.
        with database.writing(f"project {project}") as connection:
            # Written anew, not updated: shrinking rows in place would free no page of SQLite's.
            taken = connection.execute(sa.delete(results).filter_by(run_id=run_id).returning(results))
            rows = [row._asdict() for row in taken]
            thinned = SampleTable.unpacked([row["samples"] for row in rows]).thinned()
            for row, samples in zip(rows, thinned.packed(), strict=True):
                row["samples"] = samples
            if rows:
                connection.execute(sa.insert(results), rows)
            connection.execute(sa.update(runs).filter_by(id=run_id).values(thinned=True))
    return len(run_ids)
