"""Statistics on tables with one row for each case, where NaN pads the short rows."""

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis.judgement import Floats

MAX_PROCESSES = 32  # Of one series at one commit. More would not move a verdict.


def table_of(row_ids: NDArray[np.int64], ids: NDArray[np.int32], values: NDArray[np.float32]) -> Floats:
    """Gather the last values of each id into its row. `row_ids` is sorted; one NaN empties its row."""
    wanted = np.isin(ids, row_ids)
    rows, values = np.searchsorted(row_ids, ids[wanted])[::-1], values[wanted][::-1]
    order = np.argsort(rows, kind="stable")
    rows, values = rows[order], values[order]
    sizes = np.bincount(rows, minlength=len(row_ids))
    columns = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[rows]
    kept = columns < MAX_PROCESSES
    table = np.full((len(row_ids), min(sizes.max(initial=1), MAX_PROCESSES)), np.nan)
    table[rows[kept], columns[kept]] = values[kept]
    table[rows[np.isnan(values)]] = np.nan
    return table


def counts(table: NDArray[np.floating]) -> NDArray[np.int64]:
    return np.asarray(np.count_nonzero(~np.isnan(table), axis=1), dtype=np.int64)


def medians(table: Floats) -> Floats:
    """Return each row's median, and NaN for an empty row. Much faster than `np.nanmedian`."""
    ordered, sizes, rows = np.sort(table, axis=1), counts(table), np.arange(len(table))
    return np.asarray((ordered[rows, (sizes - 1) // 2] + ordered[rows, sizes // 2]) / 2)


def squared_deviations(table: Floats) -> Floats:
    """Return each row's sum of squares about its mean."""
    means = np.nansum(table, axis=1) / np.maximum(counts(table), 1)
    return np.asarray(np.nansum((table - means[:, None]) ** 2, axis=1))


def closed_up(table: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Move each row's values to its start. Also return the column that each came from."""
    columns = np.argsort(np.isnan(table), axis=1, kind="stable")
    return np.take_along_axis(table, columns, axis=1), columns


def median(values: NDArray[np.floating]) -> float:
    """Return the median of values without gaps. On few values it is ten times as fast as `np.median`."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
