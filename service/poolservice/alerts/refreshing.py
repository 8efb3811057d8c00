"""Keep a project's stored alerts up to date. The work is done outside any write transaction."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from weakref import WeakKeyDictionary

from poolservice.alerts.faults import Faults
from poolservice.alerts.following import Follower
from poolservice.alerts.ledger import Ledger
from poolservice.alerts.line import Line
from poolservice.alerts.matching import add_changes, add_faults
from poolservice.alerts.scanning import Scanner
from poolservice.alerts.timeline import Timeline, axes_in, timelines_of
from poolservice.catalog import Catalog, catalog_of
from poolservice.store import Store
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member, Scan
from poolservice.store.reader import Reader

_SWITCH_S = 0.0001

# One scan at a time bounds the memory, and lets one scan serve all who waited for it.
_scanning = Lock()
_last_began: WeakKeyDictionary[Store, dict[str, float]] = WeakKeyDictionary()


def refresh(
    store: Store, project: str, pause: Callable[[], None] = lambda: None, asked: float | None = None
) -> None:
    """Return once the alerts reflect every run that was stored before. `pause` may raise to give up.

    A caller that had to queue gives the monotonic time at which it `asked`: any later scan will do.
    """
    asked = asked or time.monotonic()
    if not is_behind(store, project):
        return
    with _turn():
        last_began = _last_began.setdefault(store, {})
        while last_began.get(project, asked) <= asked:
            began = time.monotonic()
            if _scan(store, project, pause):
                last_began[project] = began
                return


def is_behind(store: Store, project: str) -> bool:
    """Whether anything was written to the project since its last scan."""
    with store.reader() as reader:
        record = reader.project(project)
        return stored.progress(reader.connection, record).stamp != record.stamp


def unscanned_machines(reader: Reader, catalog: Catalog) -> frozenset[int]:
    """Return the machines whose stored alerts are out of date. A run of another branch outdates none."""
    if stored.progress(reader.connection, catalog.project).stamp == catalog.project.stamp:
        return frozenset()
    return frozenset(timeline.machine_id for timeline in _outdated(reader, catalog, Line(catalog)))


def _outdated(reader: Reader, catalog: Catalog, line: Line) -> Iterator[Timeline]:
    seen = {
        scan.machine_id: scan.digest for scan in stored.scans(reader.connection, catalog.project).values()
    }
    for timeline in timelines_of(reader, catalog, line):
        if seen.get(timeline.machine_id) != timeline.digest:
            yield timeline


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
    """Return False if another writer came first."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        progress = stored.progress(reader.connection, catalog.project)
        if progress.stamp == catalog.project.stamp:
            return True
        line, ledger, scans = Line(catalog), None, []
        for timeline in _outdated(reader, catalog, line):
            ledger = ledger or Ledger(reader, catalog.project, line)
            scans.append(_scan_machine(reader, catalog, timeline, ledger, pause))
            del timeline  # Before the next machine's table is read.
    rewrites = list(ledger.rewrites()) if ledger else []
    stamp = catalog.project.stamp
    saved = stored.save(
        store.database, catalog.project, progress.revision, rewrites, stamp=stamp, new_scans=scans
    )
    return saved is not None


def _scan_machine(
    reader: Reader, catalog: Catalog, timeline: Timeline, ledger: Ledger, pause: Callable[[], None]
) -> Scan:
    """First see what became of the machine's known changes, and then look for others."""
    timeline.load(pause)
    own = ledger.by_alert(timeline.machine_id)
    follower = Follower(timeline)
    faults = Faults(
        reader, timeline, {m.series_id for _, members in own for m in members if m.is_fault}, pause
    )
    known: list[Member] = []
    for draft, members in own:
        pause()
        changes = follower.review(
            [member for member in members if not member.is_fault], draft.alert.is_touched
        )
        ledger.annotate(draft, [*changes, *(faults.review(member) for member in members if member.is_fault)])
        known += changes
    scanner = Scanner(follower, known, axes_in(reader, catalog), pause)
    add_faults(ledger, faults.findings(), timeline.is_out_of_sight)
    add_changes(ledger, scanner.findings, follower)
    return scanner.scan
