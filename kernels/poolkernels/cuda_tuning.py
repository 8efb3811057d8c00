"""Override the launch code's choices for the CUDA kernels. For sweeps and tests; it affects every thread."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from poolkernels import targets
from poolkernels.build import build

# The fields of `Tuning` in cuda/launch.h, in order.
_SETTINGS = (
    "fewest_specialised",
    "tile_depth",
    "tile_height",
    "tile_width",
    "access_bytes",
    "threads",
    "planes",
    "slices",
    "parts",
    "general_only",
    "wide_indices",
    "exact",
    "bands",
    "shifts",
)


@cache
def _live_settings(target: str) -> "ctypes.Array[ctypes.c_int64]":
    launcher = ctypes.CDLL(str(build(targets.requested(target, ""))))
    launcher.own_tuning.restype = ctypes.c_void_p
    return (ctypes.c_int64 * len(_SETTINGS)).from_address(launcher.own_tuning())


@contextmanager
def overridden(*, in_plans: bool = False, **settings: int) -> Iterator[None]:
    """`in_plans` affects `cuda_planning`, and no real launch."""
    live = _live_settings("plan launches" if in_plans else "cuda launcher")
    before = list(live)
    try:
        for name, value in settings.items():
            live[_SETTINGS.index(name)] = value
        yield
    finally:
        live[:] = before
