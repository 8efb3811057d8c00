"""Each kind of work has threads of its own, so that it neither starves the others nor piles up in memory.

Python computes in one thread at a time, so more threads would gain nothing. Together they stay within
the database's pool of connections.
"""

from anyio import CapacityLimiter, Lock
from fastapi import Request

ORDINARY_THREADS = 4


class Lanes:
    def __init__(self) -> None:
        self.quick = CapacityLimiter(2)  # Health checks, and the tokens of writers.
        self.heavy = CapacityLimiter(2)  # Answers that take megabytes.
        self.uploads = CapacityLimiter(2)  # One parses while the other waits for the database.
        self.scans = CapacityLimiter(1)  # Callers who wait for alerts to be brought up to date.
        self.large_run = Lock()  # Parsed, a run takes ten times its size.


def lanes(request: Request) -> Lanes:
    found: Lanes = request.app.state.lanes
    return found
