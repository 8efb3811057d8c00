"""Take series out of lists and alerts, or bring them back."""

from poolservice.browsing import Selection
from poolservice.catalog import Catalog, catalog_of
from poolservice.errors import InvalidInput
from poolservice.store import Store
from poolservice.store.reader import Reader
from poolservice.store.records import Series, StoredMachine

SECONDS_PER_DAY = 86_400


def set_archived(
    store: Store, project: str, selection: Selection, archived: bool, idle_days: float | None = None
) -> list[tuple[Series, StoredMachine]]:
    """Return the series that this changes."""
    if archived and selection == Selection() and idle_days is None:
        raise InvalidInput("name", "say which series: by name, impl, param, machine, device or idle days")
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        spared = set() if idle_days is None else _recently_measured(reader, catalog, idle_days)
        found = [s for s in selection.series(reader, catalog, not archived) if s.id not in spared]
    store.set_archived(project, [series.id for series in found], archived)
    return [(series, catalog.machines[series.machine_id]) for series in found]


def _recently_measured(reader: Reader, catalog: Catalog, days: float) -> set[int]:
    """Return the series that have a result at a commit at most `days` older than the newest measured one.

    The clock is the project's own, so a quiet month or an imported history archives nothing.
    """
    times = {
        run.id: catalog.graph.dates[sha] if catalog.graph[sha].time else run.received
        for sha, runs in catalog.by_commit.items()
        for run in runs
    }
    oldest = max(times.values(), default=0) - days * SECONDS_PER_DAY
    return reader.series_in([run_id for run_id, time in times.items() if time >= oldest])
