"""How many of a multiprocessor's warps a kernel can keep resident. A test holds this to cuda_occupancy.h."""

import math
from typing import NamedTuple

from poolservice.kernel_facts import Limit

ASSUMED_THREADS = 256  # For a kernel without launch bounds.
_WARP = 32
_SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 16384
_REGISTER_STEP = 8


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96),
    75: Multiprocessor(32, 16, 64),
    80: Multiprocessor(64, 32, 164),
    86: Multiprocessor(48, 16, 100),
    87: Multiprocessor(48, 16, 164),
    89: Multiprocessor(48, 24, 100),
    90: Multiprocessor(64, 32, 228),
    100: Multiprocessor(64, 32, 228),
    103: Multiprocessor(64, 32, 228),
    110: Multiprocessor(48, 24, 228),
    120: Multiprocessor(48, 24, 100),
    121: Multiprocessor(48, 24, 100),
}


def capability(architecture: str) -> int:
    """Return 90 for `sm_90` and `sm_90a`."""
    return int("".join(filter(str.isdigit, architecture)))


def reserved_shared_bytes(architecture: str) -> int:
    """What the driver takes of the shared memory, for each block."""
    return 1024 if capability(architecture) >= 80 else 0


def occupancy(
    architecture: str, registers: int, shared_bytes: int, threads: int | None
) -> tuple[float | None, Limit | None]:
    """Return the share of warps and what limits it. The share is None for an unknown architecture."""
    unit = MULTIPROCESSORS.get(capability(architecture))
    if unit is None:
        return None, None
    warps = math.ceil((threads or ASSUMED_THREADS) / _WARP)
    warp_registers = _WARP * _rounded_up(registers, _REGISTER_STEP)
    reserved = reserved_shared_bytes(architecture)
    block_bytes = _rounded_up(shared_bytes + reserved, 128 if reserved else 256)
    blocks: dict[Limit, int] = {
        "block size": min(unit.blocks, unit.warps // warps),
        "registers": _REGISTERS_PER_SCHEDULER // warp_registers * _SCHEDULERS // warps,
        "shared memory": unit.shared_kib * 1024 // block_bytes,
    }
    limit = min(blocks, key=blocks.__getitem__)
    share = blocks[limit] * warps / unit.warps
    return share, limit if share < 1 else None


def _rounded_up(number: int, step: int) -> int:
    return max(math.ceil(number / step), 1) * step
