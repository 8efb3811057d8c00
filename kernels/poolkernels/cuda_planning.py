"""Name and build the CUDA kernels that calls would launch. Needs no GPU."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from poolkernels import native, targets
from poolkernels.build import build

Call = Callable[[], object]


def cuda_kernels(calls: Sequence[Call], architecture: str) -> list[dict[str, Path]]:
    """Return the name and the cubin of each call's kernels. The calls must use meta tensors.

    This is the hook of `poolbench inspect`. It also fills the cache ahead of first use, on all cores.
    """
    plans = planned_kernels(calls)
    sources = {kernel: source for plan in plans for kernel, source in plan.items()}
    wanted = [targets.cuda_kernel(source, kernel, architecture) for kernel, source in sources.items()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cubins = dict(zip(sources, pool.map(build, wanted), strict=True))
    return [{kernel: cubins[kernel] for kernel in plan} for plan in plans]


def planned_kernels(calls: Sequence[Call]) -> list[dict[str, str]]:
    """Return the name and the source file of each call's kernels."""
    planner = ctypes.CDLL(str(build(targets.requested("plan launches", ""))))
    planner.take_planned.restype = ctypes.c_char_p
    plans = []
    with planning():
        for call in calls:
            planner.take_planned()  # A call that raised may have left some.
            call()
            launches = map(str.split, planner.take_planned().decode().splitlines())
            plans.append({kernel: source for source, kernel in launches})
    return plans


@contextmanager
def planning() -> Iterator[None]:
    """Send this thread's calls on meta tensors to the launch code."""
    native.library().set_planning(True)
    try:
        yield
    finally:
        native.library().set_planning(False)
