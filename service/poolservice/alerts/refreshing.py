"""Keep a project's stored alerts up to date. The work is done outside any write transaction."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from weakref import WeakKeyDictionary

from poolservice.alerts.ledger import Draft, Ledger
from poolservice.alerts.scanning import Scanner
from poolservice.alerts.timeline import Timeline, axes_in, positions_on
from poolservice.catalog import Catalog, catalog_of
from poolservice.store import Store
from poolservice.store import alerts as stored
from poolservice.store.reader import Reader

# When more commits than this arrive at once, it is an import. Then only the latest changes are news.
_BULK_COMMITS = 10
_LATEST_COMMITS, _LATEST_ALERTS = 30, 3
_SWITCH_S = 0.0001

# One scan at a time bounds the memory, and lets one scan serve all who waited for it.
_scanning = Lock()
_last_began: WeakKeyDictionary[Store, dict[str, float]] = WeakKeyDictionary()


def refresh(store: Store, project: str, pause: Callable[[], None] = lambda: None) -> None:
    """Return once the alerts reflect every run that was stored before. `pause` may raise to give up."""
    asked = time.monotonic()
    with store.reader() as reader:
        record = reader.project(project)
        if stored.progress(reader.connection, record).stamp == record.stamp:
            return
    with _turn():
        last_began = _last_began.setdefault(store, {})
        while last_began.get(project, asked) <= asked:
            began = time.monotonic()
            if _scan(store, project, pause):
                last_began[project] = began
                return


def unscanned_machines(reader: Reader, catalog: Catalog) -> frozenset[int]:
    """Return the machines whose stored alerts are out of date. A run of another branch outdates none."""
    if stored.progress(reader.connection, catalog.project).stamp == catalog.project.stamp:
        return frozenset()
    positions = positions_on(catalog)
    seen = {
        scan.machine_id: scan.digest for scan in stored.scans(reader.connection, catalog.project).values()
    }
    return frozenset(
        machine_id
        for machine_id in catalog.machines
        if seen.get(machine_id) != Timeline(reader, catalog, positions, machine_id).digest
    )


@contextmanager
def _turn() -> Iterator[None]:
    """Give way to uploads: SQLite must win back the interpreter after each row, by default in 5 ms."""
    with _scanning:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_S)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)


def _scan(store: Store, project: str, pause: Callable[[], None]) -> bool:
    """Return False if another process wrote first."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        progress = stored.progress(reader.connection, catalog.project)
        if progress.stamp == catalog.project.stamp:
            return True
        positions, earlier = positions_on(catalog), stored.scans(reader.connection, catalog.project)
        ledger, scans = None, []
        for machine_id in catalog.machines:
            timeline, before = Timeline(reader, catalog, positions, machine_id), earlier.get(machine_id)
            if before and before.digest == timeline.digest:
                continue
            scanner = Scanner(timeline, axes_in(reader, catalog), pause)
            ledger = ledger or Ledger(reader, catalog.project, positions)
            created = ledger.add_scan(scanner)
            scans.append(scanner.scan)
            if timeline.commits - (before.commits if before else 0) > _BULK_COMMITS:
                _keep_old_news_quiet(created, positions, positions[timeline.shas[-_LATEST_COMMITS:][0]])
            del scanner, timeline  # Before the next machine's table is read.
    rewrites = list(ledger.rewrites()) if ledger else []
    stamp = catalog.project.stamp
    return (
        stored.save(
            store.database, catalog.project, progress.revision, rewrites, stamp=stamp, new_scans=scans
        )
        is not None
    )


def _keep_old_news_quiet(created: Sequence[Draft], positions: dict[str, int], oldest: int) -> None:
    unfixed = [draft for draft in created if not draft.alert.fixed_by]
    for rank, draft in enumerate(sorted(unfixed, key=lambda draft: -positions[draft.alert.sha])):
        draft.is_news &= rank < _LATEST_ALERTS and positions[draft.alert.sha] >= oldest
