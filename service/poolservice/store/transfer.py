"""Copy a whole database to another, of either kind. A backup is such a copy, in a SQLite file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from poolservice.errors import Conflict, InvalidInput, NotFound
from poolservice.store import schema
from poolservice.store.database import Database, insert_rows, migrate, revision_of, sqlite_url

_NARROW_TABLES = ("results", "series", "commits")  # A row of the others can take megabytes.


def back_up(url: str, file: Path) -> int:
    """Write one state of a database, in use or not, to a new file. Return the number of results."""
    if os.path.lexists(file):
        raise Conflict(str(file), "it exists already; a backup never replaces a file")
    if not file.parent.is_dir():
        raise NotFound(str(file.parent), "there is no such folder")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
        unfinished = Path(folder, "backup")
        copied = copy_database(url, sqlite_url(unfinished))
        unfinished.rename(file)
    return copied


def copy_database(source_url: str, target_url: str) -> int:
    """Fill an empty database, wholly or not at all, and leave the source as it is. Count the results."""
    with _opened(source_url, target_url) as (source, target), source.reading() as reading:
        return _fill(target, reading)


def move_database(source_url: str, target_url: str) -> int:
    """Copy a database and close it for writes, so that no run can land in it afterwards."""
    with _opened(source_url, target_url) as (source, target), source.closing_for_writes() as reading:
        return _fill(target, reading)


@contextmanager
def _opened(source_url: str, target_url: str) -> Iterator[tuple[Database, Database]]:
    """Refuse what cannot work before any writer has to wait."""
    with closing(Database(source_url, must_exist=True, as_found=True)) as source:
        with source.reading() as reading:
            if revision_of(reading) is None:
                raise InvalidInput(source.label, "this is not a poolbench database")
        with closing(Database(target_url, as_found=True)) as target:
            if target.label == source.label:
                raise Conflict(target.label, "this is the source; name an empty database")
            with target.reading() as reading:
                _empty_tables(target, reading)
            yield source, target


def _fill(target: Database, source: sa.Connection) -> int:
    with target.writing("migrations") as writing:
        tables = _lay_out(target, writing, str(revision_of(source)))
        return {table.name: _copy(table, source, writing) for table in tables}["results"]


def _empty_tables(target: Database, connection: sa.Connection) -> sa.MetaData | None:
    """Return the tables that a server has made, if one was started on the target."""
    if revision_of(connection) is None:
        return None
    found = sa.MetaData()
    found.reflect(connection, only=lambda name, _: name in schema.metadata.tables)
    if any(connection.execute(sa.select(table).limit(1)).first() for table in found.sorted_tables):
        raise Conflict(target.label, "it holds runs, tokens or webhooks already; name an empty database")
    return found


def _lay_out(target: Database, connection: sa.Connection, revision: str) -> list[sa.Table]:
    """Make the tables as they were at the source's revision. The target migrates when it is next opened."""
    if found := _empty_tables(target, connection):
        if connection.dialect.name == "postgresql":  # The source may be this very database.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
        found.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
    others = {"alembic_version", *sa.inspect(connection).get_table_names()}
    migrate(connection, revision)
    made = sa.MetaData()
    made.reflect(connection, only=lambda name, _: name not in others)
    return made.sorted_tables


def _copy(table: sa.Table, source: sa.Connection, target: sa.Connection) -> int:
    columns = [sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column for column in table.c]
    query = sa.select(*columns).order_by(*table.primary_key)
    at_once = 10_000 if table.name in _NARROW_TABLES else 50
    copied = 0
    for rows in source.execute(query.execution_options(yield_per=at_once)).partitions():
        insert_rows(target, table, list(map(tuple, rows)))
        copied += len(rows)
    if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        # Its counters do not follow ids that were given.
        counter = sa.func.pg_get_serial_sequence(table.name, key.name)
        target.execute(sa.select(sa.func.setval(counter, sa.func.max(key))))
    return copied
