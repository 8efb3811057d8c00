"""Connections, transactions and migrations. All that differs between SQLite and Postgres is here."""

import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import product
from pathlib import Path
from stat import S_IMODE, S_IROTH, S_IWGRP, S_IWOTH
from threading import Lock
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from pydantic_core import from_json

from poolservice.errors import Conflict, InvalidInput, NotFound, Unavailable
from poolservice.store.schema import metadata

MIGRATIONS = Path(__file__).parent.parent / "migrations"
_SQLITE_WAIT_S = 60
_WAL_KEPT_BYTES = 16 * 2**20
# A host that vanishes must give an error in seconds, not after TCP's quarter of an hour.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "client_encoding": "utf8",
}
# A statement's parameters may be secrets, and its error may be logged.
_ENGINE_OPTIONS: dict[str, Any] = {
    "json_deserializer": from_json,
    "hide_parameters": True,
    "pool_use_lifo": True,  # The connection used last has the warmest cache.
    "pool_size": 10,
    "max_overflow": 20,
}
_ALL_WRITERS = -1  # A lock that all writers share. The keys of named locks are not negative.
_MOVED = "it was moved with `poolbench db move` and takes no more writes; set POOLBENCH_DB to the new one"
_PARAMETERS_PER_QUERY = 900  # Under the limit of every SQLite and Postgres.

Item = TypeVar("Item")


def chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Split the values of an IN list into parts that any database takes."""
    return (items[at : at + _PARAMETERS_PER_QUERY] for at in range(0, len(items), _PARAMETERS_PER_QUERY))


def rows_where_in(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], values: Sequence[Any]
) -> Sequence[Any]:
    """Return the query's rows whose `column` is among any number of values."""
    if values and connection.dialect.name == "postgresql":
        # One parameter, planned once. As a subquery it is hashed or looked up; `= ANY` may be scanned.
        array = sa.bindparam("among", list(values), sa.ARRAY(column.type))
        return connection.execute(query.where(column.in_(sa.select(sa.func.unnest(array))))).all()
    if values and isinstance(values[0], int):
        listed = sa.func.json_each(json.dumps(values)).table_valued("value")
        return connection.execute(query.where(column.in_(sa.select(listed)))).all()
    query = query.where(column.in_(sa.bindparam("among")))  # JSON cannot hold bytes.
    return [row for part in chunks(values) for row in connection.execute(query, {"among": part}).all()]


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]], columns: Sequence[str] = ()
) -> None:
    """Insert tuples, by default of all columns, the driver's fastest way. JSON must be text already."""
    columns = columns or table.c.keys()
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, columns))})"
    if connection.dialect.name == "postgresql":
        driver: Any = connection.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    elif rows:
        connection.exec_driver_sql(
            f"INSERT INTO {target} VALUES ({', '.join('?' * len(columns))})", list(rows)
        )


class Database:
    """A migrated database that many threads and processes may use at once."""

    def __init__(self, url: str, *, must_exist: bool = False, as_found: bool = False) -> None:
        """`as_found` neither migrates it nor changes its journal."""
        self._engine = _create_engine(url, must_exist, as_found)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        self._driver: Any = self._engine.dialect.loaded_dbapi
        shown = self._engine.url
        self.label = (
            shown.database or ""
            if self._is_sqlite
            else f"{shown.host or ''}:{shown.port or 5432}/{shown.database}"
        )
        self._turns: dict[int, Lock] = defaultdict(Lock)
        try:
            if not as_found:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """Return a transaction that sees one state throughout."""
        return self._transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    @contextmanager
    def writing(self, lock: str) -> Iterator[sa.Connection]:
        """Yield a transaction that takes turns with other writers that name the same lock."""
        key = zlib.crc32(lock.encode())
        locking = f"SELECT pg_advisory_xact_lock_shared({_ALL_WRITERS}), pg_advisory_xact_lock({key})"
        # Threads queue here, where they hold no connection. SQLite's own waiting polls, and is not fair.
        with (
            self._turns[0 if self._is_sqlite else key],
            self._transaction("BEGIN IMMEDIATE", locking) as connection,
        ):
            yield connection

    @contextmanager
    def closing_for_writes(self) -> Iterator[sa.Connection]:
        """Yield the last state of the database. Writers wait, and are refused if the block succeeds.

        Triggers refuse them, so that a server of an older version is stopped too.
        """
        with self._transaction(
            "BEGIN IMMEDIATE", f"SELECT pg_advisory_xact_lock({_ALL_WRITERS})"
        ) as connection:
            tables = [name for name in sa.inspect(connection).get_table_names() if name in metadata.tables]
            for statement in (_sqlite_refusals if self._is_sqlite else _postgres_refusals)(tables):
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def _transaction(self, sqlite_start: str, postgres_start: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(sqlite_start if self._is_sqlite else postgres_start)
                yield connection
        except (sa.exc.DBAPIError, self._driver.Error) as error:
            cause = getattr(error, "orig", error)
            if self._is_outage(cause):
                raise Unavailable("database", str(cause).strip()) from error
            raise
        except sa.exc.TimeoutError as error:
            raise Unavailable("database", "every connection is busy; try again") from error

    def _is_outage(self, cause: Exception) -> bool:
        """Whether the database is at fault, and not the statement."""
        # SQLite reports a damaged or foreign file as a bare DatabaseError. After a failover,
        # Postgres may be read-only, which is an InternalError.
        kinds = (self._driver.OperationalError, self._driver.InternalError)
        return isinstance(cause, kinds) or type(cause) is self._driver.DatabaseError or str(cause) == _MOVED

    def _migrate(self) -> None:
        with self.reading() as connection:
            if revision_of(connection) == newest_revision():
                return
        with self.writing("migrations") as connection:
            migrate(connection, "head")


def _sqlite_refusals(tables: Sequence[str]) -> Iterator[str]:
    for table, event in product(tables, ("INSERT", "UPDATE", "DELETE")):
        yield (
            f"CREATE TRIGGER IF NOT EXISTS moved_{event}_{table} BEFORE {event} ON {table} "
            f"BEGIN SELECT RAISE(ABORT, '{_MOVED}'); END"
        )


def _postgres_refusals(tables: Sequence[str]) -> Iterator[str]:
    yield "DROP FUNCTION IF EXISTS poolbench_moved CASCADE"
    yield (
        "CREATE FUNCTION poolbench_moved() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE read_only_sql_transaction USING MESSAGE = '{_MOVED}'; END $$"
    )
    for table in tables:
        yield (
            f"CREATE TRIGGER moved BEFORE INSERT OR UPDATE OR DELETE ON {table} "
            "EXECUTE FUNCTION poolbench_moved()"
        )


def migrate(connection: sa.Connection, revision: str) -> None:
    from alembic import command, config, util

    if revision_of(connection) is None:
        _require_room(connection)
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(settings, revision)
    except util.CommandError as error:
        unknown = revision_of(connection) if revision == "head" else revision
        cause = f"its schema ({unknown}) is unknown to this version; upgrade poolbench"
        raise Unavailable("database", cause) from error


def _require_room(connection: sa.Connection) -> None:
    if taken := sorted(metadata.tables.keys() & set(sa.inspect(connection).get_table_names())):
        cause = f"it has another program's table {taken[0]!r}; give poolbench a database of its own"
        raise Conflict("database", cause)
    if connection.dialect.name == "postgresql":
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            cause = f"its encoding, {encoding}, cannot hold every name; create it with ENCODING 'UTF8'"
            raise InvalidInput("database", cause)


def newest_revision() -> str:
    """Read from the files' names, which spares most openings the import of Alembic."""
    return max(path.name[1:5] for path in (MIGRATIONS / "versions").glob("r*.py"))


def revision_of(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def sqlite_url(path: Path) -> str:
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def _create_engine(text: str, must_exist: bool, as_found: bool) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput("database URL", "expected sqlite:///FILE or postgresql://USER@HOST/NAME") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgres_engine(url)
    if url.get_backend_name() != "sqlite":
        raise InvalidInput(
            "database URL", f"{url.get_backend_name()} is not supported; use sqlite or postgresql"
        )
    if not url.database or url.database == ":memory:":
        raise InvalidInput("database URL", "SQLite needs a file, as in sqlite:///results.db")
    path = Path(url.database).absolute()
    if must_exist and not path.is_file():
        raise NotFound(url.database, "there is no such database file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (must_exist and as_found):  # The source of a copy stays as it is.
            _keep_private(path.resolve())
    except OSError as error:
        raise Unavailable("database", str(error)) from error
    return _sqlite_engine(url.set(database=str(path)), wants_wal=not as_found)


def _keep_private(path: Path) -> None:
    """It holds private projects and the addresses of webhooks. New -wal and -shm files take its mode."""
    with suppress(FileExistsError):  # Opening and closing a file in use would drop SQLite's locks on it.
        path.touch(0o600, exist_ok=False)
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        with suppress(OSError):  # It may be absent, or another user's.
            mode = S_IMODE(file.stat().st_mode)
            # "Anyone may read" is a umask's doing. Other modes were chosen, and no writer must be shut out.
            if mode & S_IROTH and not mode & S_IWOTH:
                file.chmod(mode & (0o770 if mode & S_IWGRP else 0o700))


def _postgres_engine(url: sa.URL) -> sa.Engine:
    from psycopg import ProgrammingError, conninfo
    from psycopg.types.array import ListBinaryDumper

    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    try:
        conninfo.make_conninfo(**dict.fromkeys(url.query, ""))
    except ProgrammingError as error:
        raise InvalidInput("database URL", str(error).strip()) from None
    # Under a stricter default, a writer would not see what the one before it wrote.
    engine = sa.create_engine(url, pool_pre_ping=True, isolation_level="READ COMMITTED", **_ENGINE_OPTIONS)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.adapters.register_dumper(list, ListBinaryDumper)  # Six times as fast as text.

    return engine


def _sqlite_engine(url: sa.URL, wants_wal: bool) -> sa.Engine:
    # Python's driver would begin transactions late, and not at all for DDL. `_transaction` does it.
    settings = {"timeout": _SQLITE_WAIT_S, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=settings, **_ENGINE_OPTIONS)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute(f"PRAGMA journal_size_limit={_WAL_KEPT_BYTES}")
        if wants_wal and connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # SQLite does not wait when two connections switch at once: one of them just fails.
            with FileLock(f"{url.database}.lock"):
                connection.execute("PRAGMA journal_mode=WAL")

    return engine
