"""Copy a whole database to another, of either kind. A backup is such a copy, in a SQLite file."""

import os
import tempfile
from contextlib import closing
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
    with closing(Database(source_url, must_exist=True, as_found=True)) as source, source.reading() as reading:
        revision = revision_of(reading)
        if revision is None:
            raise InvalidInput(source.label, "this is not a poolbench database")
        with closing(Database(target_url, as_found=True)) as target, target.writing("migrations") as writing:
            copied = {
                table.name: _copy(table, reading, writing) for table in _lay_out(target, writing, revision)
            }
    return copied["results"]


def _lay_out(target: Database, connection: sa.Connection, revision: str) -> list[sa.Table]:
    """Make the tables as they were at the source's revision. The target migrates when it is next opened."""
    if revision_of(connection):  # A server has been started on it.
        found = sa.MetaData()
        found.reflect(connection, only=lambda name, _: name in schema.metadata.tables)
        if any(connection.execute(sa.select(table).limit(1)).first() for table in found.sorted_tables):
            raise Conflict(target.label, "it holds runs, tokens or webhooks already; name an empty database")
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
