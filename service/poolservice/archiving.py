"""Find the series that are no longer measured."""

from poolservice.catalog import Catalog
from poolservice.store.reader import Reader

SECONDS_PER_DAY = 86_400


def recently_measured(reader: Reader, catalog: Catalog, days: float) -> set[int]:
    """Return the series that have a result at a commit at most `days` older than the newest measured one.

    The clock is the project's own, so a quiet month or an imported history archives nothing.
    """
    times = {
        run.id: catalog.graph[sha].time or run.received
        for sha, runs in catalog.by_commit.items()
        for run in runs
    }
    oldest = max(times.values(), default=0) - days * SECONDS_PER_DAY
    return reader.series_in([run_id for run_id, time in times.items() if time >= oldest])
