"""Narrow reads for the dashboard, which must not load a whole run to show a part of it."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from poolservice.run_format import Status
from poolservice.store.database import chunks
from poolservice.store.packing import unpack_samples
from poolservice.store.reader import Reader
from poolservice.store.schema import results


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
