"""Samples and medians as bytes. Little-endian 32-bit floats keep seven digits, more than any timer gives."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from poolservice.kernel_facts import KernelFacts
from poolservice.run_format import LEAST_SAMPLE

# One record for each process. A wrong result leaves one NaN, which voids its series at that commit.
MEDIAN_RECORD = np.dtype([("series", "<i4"), ("median", "<f4")])
Medians = NDArray[np.void]
Floats = NDArray[np.float64]
_KERNELS = TypeAdapter(list[KernelFacts])


class SampleTable(NamedTuple):
    """The samples of many results in flat arrays, which NumPy packs and sums up all at once."""

    values: NDArray[np.floating]
    lengths: NDArray[np.intp]  # Of each process.
    counts: NDArray[np.intp]  # Each result's processes.

    @classmethod
    def of(cls, results: Sequence[Sequence[Sequence[float]]]) -> Self:
        processes = list(chain.from_iterable(results))
        return cls(
            np.fromiter(chain.from_iterable(processes), float),
            np.fromiter(map(len, processes), np.intp),
            np.fromiter(map(len, results), np.intp),
        )

    @classmethod
    def unpacked(cls, packed: Sequence[bytes]) -> Self:
        words = np.frombuffer(b"".join(packed), "<u2")
        ends = np.cumsum(np.fromiter(map(len, packed), np.intp)) // 2
        is_length = np.zeros(len(words), bool)
        at, end = np.concatenate([[0], ends])[:-1], ends
        while len(at := at[(is_open := at < end)]):  # One process of every result at a time.
            is_length[at] = True
            at, end = at + 1 + 2 * words[at].astype(np.intp), end[is_open]
        counts = np.diff(np.searchsorted(np.flatnonzero(is_length), ends), prepend=0)
        return cls(words[~is_length].view("<f4"), words[is_length].astype(np.intp), counts)

    def packed(self) -> list[bytes]:
        """Write each process as its length and its samples."""
        starts = np.concatenate([[0], np.cumsum(self.lengths)])
        whole = np.insert(self.values.astype("<f4").view("<u2"), 2 * starts[:-1], self.lengths).tobytes()
        firsts = np.concatenate([[0], np.cumsum(self.counts)])
        return [whole[start:end] for start, end in pairwise((4 * starts[firsts] + 2 * firsts).tolist())]

    def medians(self) -> Floats:
        """Return each process's median."""
        return medians_of_stretches(self.values, self.lengths)

    def thinned(self) -> "SampleTable":
        return SampleTable(self.medians(), np.ones_like(self.lengths), self.counts)


def medians_of_stretches(values: NDArray[np.floating], lengths: NDArray[np.intp]) -> Floats:
    """Cut `values` into stretches of these lengths, and return their medians; NaN for an empty one."""
    medians, starts = np.full(len(lengths), np.nan), np.cumsum(lengths) - lengths
    for length in np.unique(lengths[lengths > 0]).tolist():
        chosen = lengths == length
        ordered = np.sort(values[starts[chosen, None] + np.arange(length)], axis=1)
        medians[chosen] = (ordered[:, (length - 1) // 2].astype(float) + ordered[:, length // 2]) / 2
    return medians


def unpack_samples(packed: bytes) -> list[list[float]]:
    samples, offset = [], 0
    while offset < len(packed):
        (length,) = struct.unpack_from("<H", packed, offset)
        samples.append(list(struct.unpack_from(f"<{length}f", packed, offset + 2)))
        offset += 2 + 4 * length
    return samples


def pack_medians(series_ids: Sequence[int], table: SampleTable, wrong_ids: Sequence[int]) -> bytes:
    records = np.empty(len(table.lengths) + len(wrong_ids), MEDIAN_RECORD)
    records["series"] = np.concatenate([np.repeat(series_ids, table.counts), wrong_ids])
    records["median"] = np.concatenate(
        [np.maximum(table.medians(), LEAST_SAMPLE), np.full(len(wrong_ids), np.nan)]
    )
    return records.tobytes()


def unpack_medians(packed: Iterable[bytes]) -> Medians:
    return np.frombuffer(b"".join(packed), dtype=MEDIAN_RECORD)


def pack_kernels(kernels: list[KernelFacts]) -> bytes:
    return zlib.compress(_KERNELS.dump_json(kernels, exclude_defaults=True))


def unpack_kernels(packed: bytes) -> list[KernelFacts]:
    return _KERNELS.validate_json(zlib.decompress(packed))
