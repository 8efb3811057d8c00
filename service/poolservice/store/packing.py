"""Samples and medians as bytes. Little-endian 32-bit floats keep seven digits, more than any timer gives."""

import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from poolservice.kernel_facts import KernelFacts
from poolservice.run_format import Result

# One record for each process. A wrong result leaves one NaN, which voids its series at that commit.
MEDIAN_RECORD = np.dtype([("series", "<i4"), ("median", "<f4")])
Medians = NDArray[np.void]
_KERNELS = TypeAdapter(list[KernelFacts])


def pack_samples(samples: Sequence[Sequence[float]]) -> bytes:
    """Write each process as its length and its samples."""
    return b"".join([struct.pack(f"<H{len(process)}f", len(process), *process) for process in samples])


def unpack_samples(packed: bytes) -> list[list[float]]:
    samples, offset = [], 0
    while offset < len(packed):
        (length,) = struct.unpack_from("<H", packed, offset)
        samples.append(list(struct.unpack_from(f"<{length}f", packed, offset + 2)))
        offset += 2 + 4 * length
    return samples


def pack_medians(results_by_series: Iterable[tuple[int, Result]]) -> bytes:
    records: list[tuple[int, float]] = []
    for series_id, result in results_by_series:
        records += [(series_id, median(process)) for process in result.samples]
        if result.status == "wrong" and result.role == "subject":
            records.append((series_id, math.nan))
    return np.array(records, dtype=MEDIAN_RECORD).tobytes()


def unpack_medians(packed: Iterable[bytes]) -> Medians:
    return np.frombuffer(b"".join(packed), dtype=MEDIAN_RECORD)


def pack_kernels(kernels: list[KernelFacts]) -> bytes:
    return zlib.compress(_KERNELS.dump_json(kernels, exclude_defaults=True))


def unpack_kernels(packed: bytes) -> list[KernelFacts]:
    return _KERNELS.validate_json(zlib.decompress(packed))
