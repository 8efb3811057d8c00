"""Timing on the CPU: warm caches, pinned threads, the wall clock."""

import ctypes
import gc
import os
import resource
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from time import perf_counter_ns  # Bound before the code under test could patch it.

import torch

from .cold_sampling import Call
from .cores import allowed_cores, timing_core
from .heap import peak_bytes

_COPY_BYTES = 128 * 2**20
_WARM_UP_S = 0.001
_MOST_WARM_UP_CALLS = 100
_MOST_RETAKES = 16  # For each case: a kernel that maps memory on every call must be timed as it is.
_STRAY_FAULTS = 8
_KEPT_KIB = 2 * 2**20  # A smaller worker keeps its free pages, which saves faulting them in again.


class Cpu:
    def __init__(self) -> None:
        self.torch_device = torch.device("cpu")
        self._cores = allowed_cores()
        self._threads = 1
        self._retakes_left = 0
        self._libc = ctypes.CDLL(None)

    def use_threads(self, threads: int | None) -> None:
        self._threads = threads or 1
        self._pin(self._cores, self._cores)
        torch.set_num_threads(self._threads)

    def synchronize(self) -> None:
        """A CPU call is over when it returns."""

    def prepare(self, call: Call) -> float:
        if self._threads == 1:
            core = timing_core(self._cores)
            self._pin(core, core)
        else:
            # Two spinning threads that wake on one core would stall each other for a whole time slice.
            self._pin(self._cores[: self._threads], self._cores[1 : self._threads])
        self._retakes_left = _MOST_RETAKES
        times = [_time_loop(call, 1)]
        while sum(times) < _WARM_UP_S and len(times) < _MOST_WARM_UP_CALLS:
            times.append(_time_loop(call, 1))
        return min(times)

    def time(self, call: Call, loops: int, samples: int, warm_up: bool) -> list[float]:
        if warm_up:
            _time_loop(call, 1 + loops // 4)
        return [self._sample(call, loops) for _ in range(samples)]

    def conditions(self) -> tuple[dict[str, float], list[str]]:
        return {}, []

    def peak_memory_bytes(self, call: Call) -> int | None:
        self.release()  # The call gets new pages beside the heap's free ones.
        try:
            return peak_bytes(call)
        except (AttributeError, OSError, ValueError):  # Only glibc on Linux can tell.
            return None

    def copy_bytes_per_s(self, threads: int | None) -> float:
        self.use_threads(threads)
        source = torch.ones(_COPY_BYTES // 4)
        target = torch.zeros_like(source)
        self.prepare(lambda: target.copy_(source))
        return 2 * _COPY_BYTES / min(self.time(lambda: target.copy_(source), 1, 5, False))

    def release(self) -> None:
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _KEPT_KIB:
            with suppress(AttributeError):
                self._libc.malloc_trim(0)

    def _sample(self, call: Call, loops: int) -> float:
        """glibc's heap keeps growing for some calls, and faulting in its new pages can outlast the kernel."""
        while True:
            faults = _page_faults()
            seconds = _time_loop(call, loops)
            if _page_faults() - faults <= _STRAY_FAULTS or not self._retakes_left:
                return seconds
            self._retakes_left -= 1

    def _pin(self, main_cores: list[int], other_cores: list[int]) -> None:
        for task in Path("/proc/self/task").glob("*"):
            thread = int(task.name)
            with suppress(OSError):  # The thread may just have ended.
                os.sched_setaffinity(thread, main_cores if thread == os.getpid() else other_cores)


def _time_loop(call: Call, loops: int) -> float:
    gc.disable()
    start = perf_counter_ns()
    for _ in repeat(None, loops):
        call()
    elapsed_ns = perf_counter_ns() - start
    gc.enable()
    return max(elapsed_ns, 1) / loops / 1e9


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
