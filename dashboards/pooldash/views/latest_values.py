"""The values and faults of many series at a machine's latest commits, read a commit at a time."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pooldash.visit import Scope
from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.catalog import Catalog
from poolservice.compare.faults import faults_of
from poolservice.compare.plan import Point
from poolservice.run_format import LEAST_SAMPLE, Status
from poolservice.status.pulse import commit_date

Ids = NDArray[np.int64]  # Of series, in rising order.

COMMITS = 30
FIRST_FEW = 3  # A change is taken from their median: one noisy first commit must not pass for one.
NOTABLE = 1.05
_LEFT_BEHIND_S = 30 * 86400


def latest_points(catalog: Catalog, newest_first: Sequence[str]) -> dict[int, tuple[Point, ...]]:
    """Return each machine's latest commits on a line, oldest first, unless it has long left them behind."""
    windows = {}
    for machine_id, singles in catalog.singles.items():
        shas = list(islice((sha for sha in newest_first if sha in singles), COMMITS))[::-1]
        if points := [Point(sha, tuple(singles[sha]), catalog.paired_sides(machine_id, sha)) for sha in shas]:
            windows[machine_id] = tuple(points)
    dates = {machine_id: commit_date(catalog, points[-1].runs[0]) for machine_id, points in windows.items()}
    oldest = max(filter(None, dates.values()), default=0) - _LEFT_BEHIND_S
    return {
        machine_id: windows[machine_id] for machine_id, date in dates.items() if (date or oldest) >= oldest
    }


def values_at(scope: Scope, point: Point, ids: Ids) -> Floats:
    """Return NaN for a series that has no value there."""
    records = scope.reader.medians([run.id for run in point.runs])
    values = padded.medians(padded.table_of(ids, records["series"], records["median"]))
    return np.where(values <= 2 * LEAST_SAMPLE, 0, values)


def standing_faults(
    scope: Scope, points: Sequence[Point], ids: Ids, values: Callable[[int], Floats]
) -> dict[int, Status]:
    """Return the series that were wrong or failed at the last commit that measured them.

    `values` gives those at an index into `points`. It is asked only as far back as needed.
    """
    index = scope.reader.series(scope.catalog.project)
    found: dict[int, Status] = {}
    is_open = np.ones(len(ids), bool)
    for place in reversed(range(len(points))):
        faults = faults_of(scope.reader, index, sorted((*points[place].runs, *points[place].paired)))
        is_fault = np.isin(ids, list(faults))
        found |= {
            series_id: faults[series_id].result.status for series_id in ids[is_open & is_fault].tolist()
        }
        is_open &= ~is_fault & np.isnan(values(place))
        if not is_open.any():
            break
    return found
