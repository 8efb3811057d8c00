"""Projects' statuses for the Overview and the badge. A page waits only for what is quick."""

import time
from collections.abc import Sequence
from functools import partial

from anyio import to_thread

from pooldash.visit import Visitor
from poolservice.alerts.refreshing import is_behind, refresh
from poolservice.api.lanes import lanes
from poolservice.status import branch_status, known_status
from poolservice.status_format import BranchStatus

_RESULTS_PER_PAGE = 30_000  # About half a second, if none has been read before.
_LEAST_RESULTS = 50  # Even the smallest run costs some queries.


async def scan(visit: Visitor, names: Sequence[str]) -> None:
    """Bring these projects' alerts up to date. Waiting for that takes no thread."""
    asked = time.monotonic()
    for name in names:
        if await to_thread.run_sync(is_behind, visit.store, name):
            work = partial(refresh, visit.store, name, asked=asked)
            await to_thread.run_sync(work, limiter=lanes(visit.request).scans)


def quick_ones(visit: Visitor, names: Sequence[str]) -> list[str]:
    """Return those of the projects that have changed, and are small enough to work out at once."""
    quick, left = [], _RESULTS_PER_PAGE
    for name in names:
        with visit.project(name) as scope:
            known = known_status(scope.reader, scope.catalog)
            if known is None or is_pending(known):
                size = sum(max(run.result_count, _LEAST_RESULTS) for run in scope.catalog.runs.values())
                if size <= left:
                    quick.append(name)
                    left -= size
    return quick


def status_of(visit: Visitor, name: str, *, may_compute: bool) -> BranchStatus | None:
    if may_compute:
        return branch_status(visit.store, name)
    with visit.project(name) as scope:
        return known_status(scope.reader, scope.catalog)


def is_pending(status: BranchStatus) -> bool:
    return any(machine.alerts_pending for machine in status.machines)
