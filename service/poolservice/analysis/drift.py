"""Tell a slow drift from a few steps that go the same way."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from poolservice.analysis.judgement import Floats
from poolservice.analysis.steps import persistence, residuals_of

_MIN_LENGTH = 10
_KNOTS = 24  # Tried for each end of a ramp, and then as many again near the best.
_MIN_Z = 6.0
_GOOD_FIT = 1.3  # A single step that leaves no more variance than this needs no second look.


class Ramp(NamedTuple):
    """Level up to `last_old`, straight from there to `end`, and level again."""

    last_old: int
    end: int
    before: float
    after: float

    def rise(self, length: int) -> Floats:
        return np.interp(np.arange(length), [self.last_old, self.end], [0, self.after - self.before])


def ramps_among(values: Floats, noise: float, cuts: list[int], least: float) -> tuple[list[Ramp], list[int]]:
    """Return the drifts that fit better than their stairs, and the cuts that remain."""
    stairs = values - residuals_of(values, cuts)
    edges = np.array([0, *cuts, len(values)])
    rises = stairs[edges[1:-1]] - stairs[edges[:-2]]
    cleaned = _without_spikes(values, noise)
    stair_misfit = ((cleaned - stairs) / noise) ** 2

    def search(first: int, last: int) -> Iterator[tuple[Ramp, range]]:
        """Try to replace the cuts from `first` to before `last`."""
        start, end = int(edges[first]), int(edges[last + 1])
        if last == first or (last == first + 1 and stair_misfit[start:end].mean() < _GOOD_FIT):
            return
        ramp = _best_ramp(cleaned[start:end])
        misfit = (cleaned[start:end] - ramp.before - ramp.rise(end - start)) / noise
        lost = float(misfit @ misfit - stair_misfit[start:end].sum())
        # Each further stair would fit any noise better, by about this much.
        if lost < (last - first - 2.5) * 2.5 * math.log(end - start):
            rise = abs(ramp.after - ramp.before)
            z = float(ramp.rise(end - start).std()) / noise * math.sqrt((end - start) / persistence(misfit))
            if ramp.end - ramp.last_old >= _MIN_LENGTH and rise >= 2 * least and z >= _MIN_Z:
                yield ramp._replace(last_old=start + ramp.last_old, end=start + ramp.end), range(first, last)
                return
        largest = first + int(np.abs(rises[first:last]).argmax())
        yield from search(first, largest)
        yield from search(largest + 1, last)

    runs = [list(run) for _, run in groupby(range(len(cuts)), lambda at: bool(rises[at] > 0))]
    found = [one for run in runs for one in search(run[0], run[-1] + 1)]
    replaced = {at for _, indices in found for at in indices}
    return [ramp for ramp, _ in found], [cut for at, cut in enumerate(cuts) if at not in replaced]


def _without_spikes(values: Floats, noise: float) -> Floats:
    """Pull each value near the median of its five, which leaves steps and ramps as they are."""
    around = (np.arange(len(values)).clip(2, len(values) - 3))[:, None] + np.arange(-2, 3)
    middle = np.sort(values[around])[:, 2]
    return np.asarray(values.clip(middle - 3 * noise, middle + 3 * noise))


def _best_ramp(values: Floats) -> Ramp:
    """Fit by least squares. Running sums give every pair of ends at once."""
    length, mean = len(values), float(values.mean())
    sums = np.cumsum(values - mean)
    moments = np.cumsum((values - mean) * np.arange(length))
    stride = -(-length // _KNOTS)
    firsts = lasts = np.arange(0, length, stride)
    for _ in range(2):
        first, last = firsts[:, None], np.maximum(lasts[None, :], firsts[:, None] + 1).clip(max=length - 1)
        span, tail = np.maximum(last - first, 1), length - 1 - last
        total = (span + 1) / 2 + tail
        spread = (span + 1) * (2 * span + 1) / (6 * span) + tail - total**2 / length
        product = (moments[last] - moments[first] - first * (sums[last] - sums[first])) / span - sums[last]
        best = np.unravel_index((product**2 / spread).argmax(), product.shape)
        ends = int(firsts[best[0]]), int(last[best])
        nearby = np.linspace(-stride, stride, min(2 * stride + 1, _KNOTS)).astype(np.intp)
        firsts, lasts = ((end + nearby).clip(0, length - 1) for end in ends)
    rise = float(product[best] / spread[best])
    before = mean - rise * float(total[best]) / length
    return Ramp(*ends, before, before + rise)
