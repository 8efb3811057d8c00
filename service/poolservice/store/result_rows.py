"""Stored results on their way out: in the order of arrival, with samples as they were written."""

from collections.abc import Collection, Generator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa

from poolservice.run_format import Result
from poolservice.store.database import chunks
from poolservice.store.packing import Floats, SampleTable
from poolservice.store.reader import Reader
from poolservice.store.records import StoredRun
from poolservice.store.schema import results, runs

Item = TypeVar("Item")
_COLUMNS = ("run_id", "series_id", "samples", "role", "status", "bytes_moved", "peak_memory_bytes", "error")
_ROWS_AT_ONCE = 500


def rows_after(
    reader: Reader,
    among: Sequence[StoredRun],
    series_ids: Collection[int] | None,
    run_id: int,
    series_id: int,
) -> Generator[Any, None, None]:
    """Yield the results of these runs, by run and series, that come after the given one."""
    query = (
        sa.select(*results.c[_COLUMNS])
        .where((results.c.run_id > run_id) | (results.c.series_id > series_id))
        .order_by(results.c.run_id, results.c.series_id)
        .execution_options(yield_per=_ROWS_AT_ONCE)
    )
    if series_ids is not None:
        # Looking up each series in each run pays only for few series. The sum keeps the index out of it.
        is_few = len(series_ids) * len(among) < sum(run.result_count for run in among)
        column = results.c.series_id if is_few else results.c.series_id + 0
        query = query.where(column.in_(sa.bindparam("series", list(series_ids), literal_execute=True)))
    for part in chunks([run.id for run in among if run.id >= run_id]):
        with reader.connection.execute(query.where(results.c.run_id.in_(part))) as rows:
            yield from rows


def clocks_of(reader: Reader, run_id: int) -> dict[str, float]:
    clocks: dict[str, float] = reader.connection.execute(
        sa.select(runs.c.clocks).filter_by(id=run_id)
    ).scalar_one()
    return clocks


def readable_results(reader: Reader, run_id: int) -> list[Result]:
    found = list(reader.results(run_id).values())
    table = SampleTable.of([result.samples for result in found])
    for result, samples in zip(found, readable_samples(table), strict=True):
        result.samples = samples
    return found


def readable_samples(table: SampleTable) -> list[list[list[float]]]:
    return _cut(_cut(shortest(table.values).tolist(), table.lengths.tolist()), table.counts.tolist())


def shortest(values: Any) -> Floats:
    """Return short decimals that give the same 32-bit floats: 0.00121, not 0.0012100000167265534."""
    stored = np.asarray(values, np.float32)
    chosen = exact = stored.astype(float)
    exponents = np.floor(np.log10(np.where(exact > 0, exact, 1)))
    for digits in (9, 8, 7, 6):
        # Only powers of ten above 1 are exact.
        places = digits - 1 - exponents
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        rounded = np.round(exact * up / down) * down / up
        chosen = np.where(rounded.astype(np.float32) == stored, rounded, chosen)
    return chosen


def _cut(items: list[Item], lengths: list[int]) -> list[list[Item]]:
    return [items[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
