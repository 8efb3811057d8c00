"""The store: runs and tokens in SQLite or Postgres. All SQL lives in this package."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

from poolservice.run_format import Ancestor, Run
from poolservice.store import alert_tables as alert_tables  # Its tables join `schema.metadata`.
from poolservice.store import ingest, tokens, upkeep
from poolservice.store.database import Database
from poolservice.store.memory import Memory
from poolservice.store.reader import Reader


class Store:
    """Safe to share between threads. Close it, or use it in a `with` block."""

    def __init__(self, database: Database) -> None:
        self.database = database  # For calls into this package, where all SQL lives.
        self._memory = Memory()

    def add_run(self, run: Run) -> bool:
        """Store a run whole. Return False if it was there; raise `Conflict` if its id has other content."""
        return ingest.add_run(self.database, run)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        began = time.monotonic()
        with self.database.reading() as connection:
            yield Reader(connection, self._memory, began)

    def add_ancestry(
        self,
        project: str,
        commits: Sequence[Ancestor],
        longer: Mapping[str, str] | None = None,
        branches: Mapping[int, str] | None = None,
    ) -> None:
        """Add what git has told since: also the `longer` form of short SHAs, and `branches` by run."""
        upkeep.add_ancestry(self.database, project, commits, longer or {}, branches or {})

    def withdraw_run(self, project: str, *run_ids: str, erase: bool = False) -> None:
        """Take runs out of every verdict and history. Unless they are erased, they can be reinstated."""
        upkeep.set_withdrawn(self.database, project, run_ids, True, erase)

    def reinstate_run(self, project: str, run_id: str) -> None:
        upkeep.set_withdrawn(self.database, project, [run_id], False, False)

    def set_archived(self, project: str, series_ids: Sequence[int], archived: bool) -> int:
        """Take series out of lists and alerts, or put them back. Return how many changed."""
        return upkeep.set_archived(self.database, project, series_ids, archived)

    def thin(self, project: str, received_before: float) -> int:
        return upkeep.thin(self.database, project, received_before)

    def set_public(self, project: str, public: bool) -> None:
        upkeep.set_public(self.database, project, public)

    def create_token(
        self, name: str, *, project: str | None = None, read_only: bool = False, all_projects: bool = False
    ) -> str:
        """Return a new token, which cannot be shown again.

        One that may write and names no project is limited to the first that it writes to.
        """
        grant = tokens.Grant(project, read_only, awaits_project=not (project or read_only or all_projects))
        return tokens.create_token(self.database, name, grant)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def open_store(url: str, *, must_exist: bool = False) -> Store:
    """Open the database at a SQLAlchemy URL, creating or migrating it as needed."""
    return Store(Database(url, must_exist=must_exist))
