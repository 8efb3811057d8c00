"""Write one run, whole or not at all."""

import json
import secrets
import time
from collections.abc import Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from poolservice.errors import Conflict
from poolservice.run_format import Ancestor, Result, Run, Side, case_key
from poolservice.store import schema
from poolservice.store.database import Database, insert_rows, rows_where_in
from poolservice.store.packing import SampleTable, pack_kernels, pack_medians

_DETAILS = (
    "status",
    "role",
    "bytes_moved",
    "copy_bytes_per_s",
    "peak_memory_bytes",
    "error",
    "reproduce",
    "clocks",
)
_plain_details = attrgetter(*_DETAILS[:-1])


def digest_of(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()


def new_stamp() -> int:
    return secrets.randbits(63)


class _PackedSide:
    """A side's rows, made before the write lock is taken."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.case_keys = [case_key(result.name, result.params) for result in side.results]
        self.digests = [
            digest_of(f"{result.impl}\0{result.unit}\0{result.better}\0{key}")
            for result, key in zip(side.results, self.case_keys, strict=True)
        ]
        self.table = SampleTable.of([result.samples for result in side.results])
        self.samples = self.table.packed()
        self.details = [_details(result) for result in side.results]
        self.kernels = pack_kernels(side.kernels) if side.kernels else None


def add_run(database: Database, run: Run) -> bool:
    """Store a run. Return False if it was there already."""
    sides = {"head" if run.base else "single": _PackedSide(run)}
    if run.base:
        sides["base"] = _PackedSide(run.base)
    digest = _content_digest(run, list(sides.values()))

    with database.writing(f"project {run.project}") as connection:
        project_id = _find_or_add(connection, schema.projects, name=run.project)
        stored = connection.scalar(
            sa.select(schema.runs.c.digest).filter_by(project_id=project_id, name=run.id).limit(1)
        )
        if stored == digest:
            return False
        if stored is not None:
            raise Conflict("id", f"run {run.id!r} is stored with other content; give this run a new id")

        describe_project(connection, project_id, run)
        machine_id = _find_or_add(
            connection,
            schema.machines,
            project_id=project_id,
            name=run.machine.name,
            device=run.machine.device,
        )
        shared = {
            "project_id": project_id,
            "machine_id": machine_id,
            "name": run.id,
            "digest": digest,
            "counts": run.counts,
            "shard_group": run.group,
            "shard": run.shard,
            "received": time.time(),
            "copy_bytes_per_s": run.machine.copy_bytes_per_s,
            "clocks": run.machine.clocks,
        }
        for name, packed in sides.items():
            run_id = _add(connection, schema.runs, side=name, **shared, **_side_columns(packed.side))
            _add_results(connection, run_id, _series_ids(connection, machine_id, packed), packed)
            if packed.kernels:
                _add_kernels(connection, run_id, run.project, packed.kernels)
        measured = [packed.side.commit for packed in sides.values() if packed.side.commit]
        add_commits(connection, project_id, run_id, [*measured, *run.ancestors])
    return True


def describe_project(connection: sa.Connection, project_id: int, run: Run) -> None:
    """The newest commit's word stands, so a run that arrives late cannot undo a renaming.

    A run that is only for viewing has no say, and a date in the future cannot silence later runs.
    """
    table, now = schema.projects, time.time()
    known = connection.execute(sa.select(table).filter_by(id=project_id)).one()._asdict()
    told = {"default_branch": run.default_branch if run.counts else None, "repository": run.repository}
    when = run.commit.time.timestamp() if run.commit and run.commit.time else now
    is_newest = run.counts and not when < (known["described"] or when) <= now
    values: dict[str, Any] = {
        column: value for column, value in told.items() if value and (is_newest or not known[column])
    }
    if values and is_newest and when < now:
        values["described"] = when
    connection.execute(sa.update(table).filter_by(id=project_id), values | {"stamp": new_stamp()})


def _add_kernels(connection: sa.Connection, run_id: int, project: str, facts: bytes) -> None:
    # Shared only within a project, whose writers take turns.
    digest = blake2b(digest_of(project) + facts, digest_size=16).digest()
    if not connection.scalar(sa.select(schema.kernel_reports.c.digest).filter_by(digest=digest)):
        connection.execute(sa.insert(schema.kernel_reports), {"digest": digest, "facts": facts})
    connection.execute(sa.insert(schema.run_kernels), {"run_id": run_id, "digest": digest})


def _details(result: Result) -> list[Any]:
    """The values of `_DETAILS`. Stored digests depend on this order."""
    return [*_plain_details(result), dict(sorted(result.clocks.items())) if result.clocks else None]


def _side_columns(side: Side) -> dict[str, Any]:
    commit = side.commit.model_dump(include={"sha", "branch", "merge_base"}) if side.commit else {}
    return (
        commit
        | side.model_dump(include={"dirty", "environment", "versions"})
        | {"result_count": len(side.results)}
    )


def _content_digest(run: Run, sides: Sequence[_PackedSide]) -> bytes:
    """Hash what a run says, whatever the order of its keys and results."""
    outline = run.model_dump(
        mode="json", exclude={"results": True, "base": {"results"}}, exclude_defaults=True
    )
    content = blake2b(json.dumps(outline, sort_keys=True).encode(), digest_size=16)
    for packed in sides:
        for digest, samples, details in sorted(
            zip(packed.digests, packed.samples, packed.details, strict=True)
        ):
            content.update(digest + samples + repr(details).encode())
    return content.digest()


def _add(connection: sa.Connection, table: sa.Table, **values: Any) -> int:
    return int(connection.execute(sa.insert(table).returning(table.c.id), values).scalar_one())


def _find_or_add(connection: sa.Connection, table: sa.Table, **values: Any) -> int:
    found = connection.scalar(sa.select(table.c.id).filter_by(**values))
    return _add(connection, table, **values) if found is None else int(found)


def add_commits(connection: sa.Connection, project_id: int, run_id: int, commits: Sequence[Ancestor]) -> bool:
    """Add new commits, and fill in what was unknown: a shallow clone hides its last commit's parents.

    What a withdrawn run said gives way. Return whether anything changed.
    """
    table = schema.commits
    query = sa.select(table).filter_by(project_id=project_id)
    found = rows_where_in(connection, query, table.c.sha, [commit.sha for commit in commits])
    stored = {row.sha: row._asdict() for row in found}
    merged = dict(stored)
    withdrawn = sa.select(schema.runs.c.id).filter_by(withdrawn=True)
    tellers = list({row.told_by for row in found})
    doubted = {row.id for row in rows_where_in(connection, withdrawn, schema.runs.c.id, tellers)}
    for commit in commits:
        told = {
            "project_id": project_id,
            "sha": commit.sha,
            "parents": " ".join(commit.parents),
            "time": commit.time.timestamp() if commit.time else None,
            "subject": commit.subject,
        }
        known = merged.get(commit.sha, told)
        # Only git knows parents, and its word counts more than the date of another tool's measurement.
        is_better = bool(commit.parents) > bool(known["parents"]) or (
            known.get("told_by") in doubted and bool(commit.parents) == bool(known["parents"])
        )
        first, second = (told, known) if is_better else (known, told)
        merged[commit.sha] = known | {column: first[column] or second[column] for column in told}
    if new := [row | {"told_by": run_id} for sha, row in merged.items() if sha not in stored]:
        connection.execute(sa.insert(table), new)
    for sha, row in stored.items():
        if merged[sha] != row:
            connection.execute(
                sa.update(table).filter_by(project_id=project_id, sha=sha), merged[sha] | {"told_by": run_id}
            )
    return merged != stored


def _series_ids(connection: sa.Connection, machine_id: int, packed: _PackedSide) -> list[int]:
    table = schema.series
    query = sa.select(table.c.digest, table.c.id).filter_by(machine_id=machine_id)
    ids: dict[bytes, int] = dict(rows_where_in(connection, query, table.c.digest, packed.digests))
    new = {
        digest: (machine_id, digest_of(key), digest, r.name, r.impl, json.dumps(r.params), r.unit, r.better)
        for digest, key, r in zip(packed.digests, packed.case_keys, packed.side.results, strict=True)
        if digest not in ids
    }
    if new:
        insert_rows(connection, table, list(new.values()), table.c.keys()[1:])
        ids.update(rows_where_in(connection, query, table.c.digest, list(new)))
    return [ids[digest] for digest in packed.digests]


def _add_results(connection: sa.Connection, run_id: int, series_ids: list[int], packed: _PackedSide) -> None:
    rows = [
        (run_id, series_id, samples, *details, clocks and json.dumps(clocks))
        for series_id, samples, (*details, clocks) in zip(
            series_ids, packed.samples, packed.details, strict=True
        )
    ]
    # In the order of the key, so that pages fill up.
    insert_rows(connection, schema.results, sorted(rows), ("run_id", "series_id", "samples", *_DETAILS))
    wrong_ids = [
        series_id
        for series_id, result in zip(series_ids, packed.side.results, strict=True)
        if result.status == "wrong" and result.role == "subject"
    ]
    medians = pack_medians(series_ids, packed.table, wrong_ids)
    connection.execute(sa.insert(schema.run_medians), {"run_id": run_id, "medians": medians})
