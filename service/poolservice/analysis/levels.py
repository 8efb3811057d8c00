"""What a series' level was around a known change, and whether it has come back since."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import MAD_TO_SD, MIN_CHANGE, Floats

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


def came_back(costs: Floats, before: float, after: float, spread: float, stops: Sequence[int]) -> int | None:
    """Return the index from which the costs after a rise stayed at their old level.

    They must stay there to the end, or to one of the `stops`, where a new rise begins.
    """
    margin = min((after - before) / 2, max(MIN_CHANGE, 2 * spread))
    if np.count_nonzero(costs < before + margin) < 2:
        return None
    gains = ((before + margin - costs) * (2 * margin / spread**2)).clip(
        -_MOST_FOR_ONE_VALUE, _MOST_FOR_ONE_VALUE
    )
    for stop in [*stops, len(costs)]:
        totals = np.nancumsum(gains[:stop][::-1])
        if len(totals) and totals.max() >= _BACK:
            return stop - 1 - int(totals.argmax())
    return None
