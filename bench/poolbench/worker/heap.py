"""The most memory that one call holds at a time, on Linux with glibc.

How far a call spreads over a used heap depends on the holes in it, and varies twofold for the same code. So
for this call the holes are filled, and malloc maps each buffer by itself. The kernel counts mappings exactly.
"""

import ctypes
import mmap
import re
from contextlib import ExitStack
from pathlib import Path

from .cold_sampling import Call

_M_MMAP_THRESHOLD, _M_MMAP_MAX = -3, -4
_LARGEST_HOLE = 2**30

_libc = ctypes.CDLL(None)
_libc.malloc.argtypes, _libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]


def peak_bytes(call: Call) -> int:
    with ExitStack() as held:
        _libc.mallopt(_M_MMAP_THRESHOLD, 0)
        _libc.mallopt(_M_MMAP_MAX, 2**16)
        held.callback(_libc.mallopt, _M_MMAP_MAX, 0)
        _fill_holes(held)
        # VmPeak cannot be reset, so addresses without memory make up the difference.
        gap = _status_bytes("VmPeak") - _status_bytes("VmSize") + mmap.PAGESIZE
        held.enter_context(mmap.mmap(-1, gap, mmap.MAP_PRIVATE, prot=0))
        before = _status_bytes("VmPeak")
        call()
        return _status_bytes("VmPeak") - before


def _fill_holes(held: ExitStack) -> None:
    size = _LARGEST_HOLE
    while size >= mmap.PAGESIZE:
        before = _status_bytes("VmSize")
        while (block := _libc.malloc(size)) and _status_bytes("VmSize") - before < size:
            held.callback(_libc.free, block)
        _libc.free(block)
        size //= 2


def _status_bytes(name: str) -> int:
    (kibibytes,) = re.findall(rf"^{name}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    return 1024 * int(kibibytes)
