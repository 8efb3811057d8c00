"""What a series' level was around a known change, and whether it has come back since."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import MAD_TO_SD, MIN_CHANGE, RULED_OUT, Floats

# A slowdown never measures quite the same twice. Within this log ratio it is still the same one.
SAME_SIZE = math.log1p(RULED_OUT)
_MOST_FOR_ONE_VALUE = 4.0
_BACK = 7.5  # A log likelihood ratio. It takes two values at least.


def contrast(old: Floats, new: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's level in two tables, and the standard error of their difference. NaN if empty."""
    middles = [padded.medians(side)[:, None] for side in (old, new)]
    residuals = [side - middle for side, middle in zip((old, new), middles, strict=True)]
    spread = np.fmax(MAD_TO_SD * padded.medians(np.abs(np.hstack(residuals))), 1e-3)[:, None]
    sizes = [np.maximum(padded.counts(side), 1) for side in (old, new)]
    tamed = [side.clip(-2.5 * spread, 2.5 * spread) for side in residuals]
    before, after = (
        m[:, 0] + np.nansum(t, axis=1) / n for m, t, n in zip(middles, tamed, sizes, strict=True)
    )
    variance = np.nansum(np.hstack(tamed) ** 2, axis=1) / np.maximum(sizes[0] + sizes[1] - 2, 1)
    return before, after, np.sqrt(np.maximum(variance, 1e-6) * (1 / sizes[0] + 1 / sizes[1]))


def windows(table: NDArray[np.floating], rows: Sequence[int], spans: Sequence[tuple[int, int]]) -> Floats:
    """Return a table with the given columns of each row, the last one excluded."""
    starts, ends = np.array(spans).T
    columns = starts[:, None] + np.arange(max((ends - starts).max(), 1))
    values = table[np.array(rows)[:, None], columns.clip(max=table.shape[1] - 1)]
    return np.where(columns < ends[:, None], values, np.nan).astype(np.float64)


def values_to_tell(height: float, spread: float) -> int:
    """Return how many values it takes for their median to lie on the right side of a step, nearly always."""
    return max(3, math.ceil((12 * spread / height) ** 2))


def stays_back(costs: Floats, before: float, after: float, spread: float) -> bool:
    """Whether costs without gaps begin nearer to the level before a rise than to the one after it."""
    first = np.sort(costs[: values_to_tell(after - before, spread)])
    return len(first) >= 2 and bool(max(costs[0], first[len(first) // 2]) < (before + after) / 2)


def came_back(costs: Floats, before: float, after: float, spread: float) -> int | None:
    """Return the first index at which the costs after a rise were back at their old level.

    Each value adds to the evidence or takes from it, and the sum starts afresh at 0 (Page's CUSUM).
    """
    columns = np.flatnonzero(~np.isnan(costs))
    values, margin = costs[columns], min((after - before) / 2, max(MIN_CHANGE, 2 * spread))
    gains = (before + margin - values) * (2 * margin / spread**2)
    totals = np.concatenate([[0], gains.clip(-_MOST_FOR_ONE_VALUE, _MOST_FOR_ONE_VALUE).cumsum()])
    start = 0
    while len(enough := np.flatnonzero(totals[start:] - np.minimum.accumulate(totals[start:]) >= _BACK)):
        first = start + int(totals[start : start + enough[0]].argmin())
        if stays_back(values[first:], before, after, spread):
            return int(columns[first])
        start += int(enough[0])
    return None


def place_of_step(costs: Floats, height: float) -> int:
    """Return the index of the first value after a rise from 0 to `height`. It is never 0."""
    return 1 + int((costs - height / 2).clip(-height / 2, height / 2).cumsum()[:-1].argmin())
