"""How each op's speed has moved over the latest commits of the default branch."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from operator import itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from pooldash.listing import natural
from pooldash.views.latest_values import FIRST_FEW, NOTABLE, latest_points, standing_faults, values_at
from pooldash.visit import Scope
from poolservice.analysis.judgement import Floats
from poolservice.catalog import Catalog
from poolservice.compare.cases import cost_sign
from poolservice.compare.plan import Point
from poolservice.measurements import format_change
from poolservice.run_format import Better, Status
from poolservice.store.page_queries import subject_ids
from poolservice.store.records import StoredMachine

_MEDIANS_PER_RESULT_READ = 10  # A result's medians cost far less to read than the result.

Window = tuple[StoredMachine, tuple[Point, ...]]


class OpTrend(NamedTuple):
    name: str
    machine: StoredMachine
    better: Better
    cases: int
    faults: dict[Status, int]  # The cases that were wrong or failed when they were last measured.
    cost: float  # At the last commit, over that at the first few. Higher is worse.
    change: str  # Of the values, so a rate that fell has a minus.
    line: Sequence[float | None]  # Follows the values too, oldest first.

    @property
    def tone(self) -> str:
        if self.faults:
            return "wrong" if "wrong" in self.faults else "failed"
        return "regressed" if self.cost >= NOTABLE else "improved" if self.cost <= 1 / NOTABLE else ""


def windows_of(catalog: Catalog) -> list[Window]:
    windows = latest_points(catalog, catalog.default_line)
    return [(catalog.machines[machine_id], points) for machine_id, points in windows.items() if points[1:]]


def key_of(catalog: Catalog, windows: Sequence[Window]) -> Hashable:
    return "trends", catalog.project.id, catalog.project.epoch, *windows


def cost_of(windows: Sequence[Window]) -> int:
    return sum(_size(point) for _, points in windows for point in points) // _MEDIANS_PER_RESULT_READ


def _size(point: Point) -> int:
    return sum(run.result_count for run in point.runs)


def op_trends(scope: Scope, windows: Sequence[Window]) -> list[OpTrend]:
    """Return the broken ops first, and then those that slowed most."""
    trends = [trend for window in windows for trend in _machine_trends(scope, *window)]
    return sorted(trends, key=lambda trend: (not trend.faults, -round(trend.cost, 3), natural(trend.name)))


def _machine_trends(scope: Scope, machine: StoredMachine, points: Sequence[Point]) -> list[OpTrend]:
    # The last commit may have measured only a few cases.
    telling = {points[-1], max(reversed(points), key=_size)}
    subjects = subject_ids(scope.reader, [run.id for point in telling for run in point.runs])
    ids = np.array(sorted(subjects - scope.catalog.archived), np.int64)
    index = scope.reader.series(scope.catalog.project)
    series = [index[series_id] for series_id in ids.tolist()]

    if not series:
        return []
    table = np.column_stack([values_at(scope, point, ids) for point in points])
    faults = standing_faults(scope, points, ids, lambda place: table[:, place])
    rows = defaultdict(list)
    for row, one in enumerate(series):
        rows[one.name, one.better].append(row)
    trends = []
    for (name, better), own in rows.items():
        counts = Counter(faults[series[row].id] for row in own if series[row].id in faults)
        cost, change, line = _movement(table[own], cost_sign(better))
        if counts or len(line) > 1:
            trends.append(OpTrend(name, machine, better, len(own), counts, cost, change, line))
    return trends


def _movement(table: Floats, sign: float) -> tuple[float, str, Sequence[float | None]]:
    """Return the cost, the change and the line of one op's series, a row each."""
    levels = chained(np.log(np.where(table > 0, table, np.nan)))
    cost = levels[-1] ** sign if levels else 1.0
    # A count of 0 has no ratio, so one that left or reached 0 speaks for its op.
    crossings = []
    for row in table[(table == 0).any(axis=1)].tolist():
        first, *later = (value for value in row if not math.isnan(value))
        if later and (first == 0) != (later[-1] == 0):
            has_risen = first == 0
            crossings.append((math.inf if has_risen == (sign > 0) else 0.0, has_risen, row))
    if crossings:
        worst, has_risen, row = max(crossings, key=itemgetter(0))
        if worst > 0 or cost < NOTABLE:
            change = "one " * (len(table) > 1) + ("from 0" if has_risen else "to 0")
            return worst, change, [None if math.isnan(value) else value for value in row]
    return cost, format_change(levels[-1] if levels else None), levels


def chained(logs: Floats) -> list[float]:
    """Follow the geometric mean of some series, a row each, through the commits that have any of them.

    Each step compares every series with its own last value, so one that comes or goes moves nothing.
    """
    logs = logs[:, ~np.isnan(logs).all(axis=0)]
    last, level, levels = np.full(len(logs), np.nan), 0.0, []
    for column in logs.T:
        if known := np.count_nonzero(~np.isnan(last)):
            level += np.nansum(column - last) / known
        last = np.where(np.isnan(column), last, column)
        levels.append(float(np.exp(level)))
    start = median(levels[: min(FIRST_FEW, len(levels) // 2)] or [1])
    return [level / start for level in levels]
