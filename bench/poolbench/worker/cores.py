"""Which cores a measurement runs on. Where the system cannot pin, the lists are empty and nothing happens."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def timing_core(cores: list[int]) -> list[int]:
    return cores[1:2] or cores  # The first core serves most interrupts.


@contextmanager
def on_timing_core(enabled: bool) -> Iterator[None]:
    """Share the workers' core, so that it never falls asleep between turns and wakes up slow."""
    cores = allowed_cores() if enabled else []
    if cores:
        os.sched_setaffinity(0, timing_core(cores))
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)
