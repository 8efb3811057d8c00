"""Narrow reads for the dashboard, which must not load a whole run to show a part of it."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from poolservice.run_format import Status
from poolservice.speed import Timing
from poolservice.store.database import chunks, rows_where_in
from poolservice.store.packing import medians_of_stretches, unpack_samples
from poolservice.store.reader import Reader
from poolservice.store.records import StoredRun
from poolservice.store.schema import results
from poolservice.store.series_index import SeriesIndex


class Sampled(NamedTuple):
    samples: list[list[float]]
    status: Status
    error: str | None
    reproduce: str | None
    peak_memory_bytes: int | None


def subject_ids(reader: Reader, run_ids: Sequence[int]) -> set[int]:
    """Return the series that were subjects in any of these runs."""
    query = sa.select(results.c.series_id).filter_by(role="subject")
    parts = (query.where(results.c.run_id.in_(part)) for part in chunks(run_ids))
    return {series_id for part in parts for series_id in reader.connection.scalars(part).all()}


def timings(reader: Reader, run: StoredRun, index: SeriesIndex) -> dict[int, Timing]:
    """Return a run's times by series id, from its medians."""
    records = reader.medians([run.id])
    records = records[~np.isnan(records["median"])]  # The marks of wrong results.
    records = records[np.argsort(records["series"], kind="stable")]
    ids, counts = np.unique(records["series"], return_counts=True)
    seconds = dict(zip(ids.tolist(), medians_of_stretches(records["median"], counts).tolist(), strict=True))
    columns = results.c["series_id", "role", "status", "error", "bytes_moved", "copy_bytes_per_s"]
    rows = reader.connection.execute(sa.select(*columns).filter_by(run_id=run.id).order_by(columns.series_id))
    found = {}
    for series_id, role, status, error, bytes_moved, copy_bytes_per_s in chain.from_iterable(
        rows.partitions(1000)
    ):
        _, _, case, name, impl, params, unit, _ = index[series_id]
        if unit == "s":
            rate, time = copy_bytes_per_s or run.copy_bytes_per_s, seconds.get(series_id)
            found[series_id] = Timing(case, name, impl, params, role, status, error, bytes_moved, rate, time)
    return found


def commands(reader: Reader, run_ids: Sequence[int], series_ids: Sequence[int]) -> dict[int, str]:
    """Return how to reproduce a few series, as the latest of these runs says."""
    query = sa.select(results.c.series_id, results.c.reproduce).order_by(results.c.run_id)
    query = query.where(results.c.series_id.in_(series_ids), results.c.reproduce.is_not(None))
    return dict(map(tuple, rows_where_in(reader.connection, query, results.c.run_id, sorted(run_ids))))


def sampled_results(
    reader: Reader, run_ids: Sequence[int], series_ids: Sequence[int]
) -> dict[int, dict[int, Sampled]]:
    """Return a few series' results, by run id and series id."""
    query = sa.select(*results.c["run_id", "series_id", *Sampled._fields]).where(
        results.c.series_id.in_(series_ids)
    )
    found: dict[int, dict[int, Sampled]] = {run_id: {} for run_id in run_ids}
    for part in chunks(run_ids):
        for run_id, series_id, packed, *rest in reader.connection.execute(
            query.where(results.c.run_id.in_(part))
        ):
            found[run_id][series_id] = Sampled(unpack_samples(packed), *rest)
    return found
