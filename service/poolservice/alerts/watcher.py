"""The server's background work: run the detector after uploads, and send webhooks, with nobody reading."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from time import monotonic
from typing import NamedTuple

from poolservice.alerts.refreshing import refresh
from poolservice.errors import Unavailable
from poolservice.store import Store
from poolservice.store import alerts as stored
from poolservice.store import webhooks as queue

_TICK_S = 0.5
_QUIET_S = 2  # A project is scanned once it has had no upload for so long.
_PATIENCE_S = 300  # A project that is never quiet is scanned after so long all the same.
_AFTER_AN_ERROR_S = 30
_log = logging.getLogger(__name__)


class _GivenUp(Exception):
    pass


class _Waiting(NamedTuple):
    stamp: int
    changed: float
    behind_since: float


@contextmanager
def watching(store: Store) -> Iterator[None]:
    watcher = Watcher(store)
    # Two threads, so that a receiver that hangs holds up no scan, and a long scan no retry.
    jobs = {"alerts": watcher.scan, "webhooks": watcher.send}
    threads = [
        Thread(target=watcher.repeat, args=[job], name=name, daemon=True) for name, job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        watcher.stopping.set()
        for thread in threads:
            thread.join()


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[str, _Waiting] = {}
        self.stopping = Event()

    def repeat(self, job: Callable[[], None]) -> None:
        rest_s = _TICK_S
        while not self.stopping.wait(rest_s):
            try:
                job()
                rest_s = _TICK_S
            except Unavailable as error:
                _log.warning("Alerts wait for the %s", error)
                rest_s = 10 * _TICK_S
            except Exception:
                _log.exception("The background work for alerts failed")
                rest_s = _AFTER_AN_ERROR_S

    def send(self) -> None:
        if queue.next_due(self._store.database) is not None:
            from poolservice.alerts.webhooks import deliver  # Most servers never need httpx.

            deliver(self._store, stop=self.stopping.is_set)

    def scan(self) -> None:
        self._look()
        now = monotonic()
        for project, waiting in sorted(self._waiting.items(), key=lambda item: item[1].changed):
            is_overdue = now - waiting.behind_since > _PATIENCE_S
            if is_overdue or now - waiting.changed >= _QUIET_S:
                del self._waiting[project]  # If it fails, the other projects go first next time.
                with suppress(_GivenUp):
                    refresh(self._store, project, self._pause(project, waiting, is_overdue))
                return

    def _look(self) -> None:
        with self._store.reader() as reader:
            stamps = stored.projects_behind(reader.connection)
        now, earlier = monotonic(), self._waiting
        self._waiting = {}
        for project, stamp in stamps.items():
            known = earlier.get(project, _Waiting(stamp, now, now))
            self._waiting[project] = (
                known if known.stamp == stamp else _Waiting(stamp, now, known.behind_since)
            )

    def _pause(self, project: str, waiting: _Waiting, is_overdue: bool) -> Callable[[], None]:
        """Give way to uploads: their runs would make the scan's result out of date anyway."""
        next_look = monotonic() + _TICK_S

        def pause() -> None:
            nonlocal next_look
            if self.stopping.is_set():
                raise _GivenUp
            if not is_overdue and monotonic() > next_look:
                next_look = monotonic() + _TICK_S
                with self._store.reader() as reader:
                    if reader.project(project).stamp != waiting.stamp:
                        self._waiting[project] = waiting
                        raise _GivenUp

        return pause
