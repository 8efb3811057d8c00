"""The store: runs and tokens in SQLite or Postgres. All SQL lives in this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from poolservice.run_format import Run
from poolservice.store import ingest, tokens
from poolservice.store.database import Database
from poolservice.store.reader import Reader


class Store:
    """Safe to share between threads. Close it, or use it in a `with` block."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_run(self, run: Run) -> bool:
        """Store a run whole. Return False if it was there; raise `Conflict` if its id has other content."""
        return ingest.add_run(self._database, run)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        with self._database.reading() as connection:
            yield Reader(connection)

    def create_token(self, name: str, *, project: str | None = None, read_only: bool = False) -> str:
        """Return a new token. It cannot be shown again."""
        return tokens.create_token(self._database, name, tokens.Grant(project, read_only))

    def find_grant(self, token: str) -> tokens.Grant | None:
        return tokens.find_grant(self._database, token)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def open_store(url: str) -> Store:
    """Open the database at a SQLAlchemy URL, creating or migrating it as needed."""
    return Store(Database(url))
