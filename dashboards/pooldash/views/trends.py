"""How each op's speed has moved over the latest commits of the default branch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from pooldash.listing import natural
from pooldash.visit import Scope
from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.catalog import Catalog
from poolservice.compare.cases import cost_sign
from poolservice.compare.plan import Point
from poolservice.run_format import LEAST_SAMPLE
from poolservice.store.page_queries import subject_ids
from poolservice.store.records import StoredMachine

_COMMITS = 30
_START = 3  # One noisy first commit must not pass for a change.
_MEDIANS_PER_RESULT_READ = 10  # A result's medians cost far less to read than the result.

Window = tuple[StoredMachine, tuple[Point, ...]]


class OpTrend(NamedTuple):
    name: str
    machine: StoredMachine
    cases: int
    costs: list[float]  # For each commit, oldest first, over those of the first few. Higher is worse.


def windows_of(catalog: Catalog) -> list[Window]:
    """Return each machine's latest commits, oldest first."""
    windows = []
    for machine_id, singles in catalog.singles.items():
        points = (Point(sha, tuple(singles[sha])) for sha in catalog.default_line if sha in singles)
        windows.append((catalog.machines[machine_id], tuple(islice(points, _COMMITS))[::-1]))
    return [window for window in windows if len(window[1]) > 1]


def key_of(catalog: Catalog, windows: Sequence[Window]) -> Hashable:
    return "trends", catalog.project.id, catalog.project.epoch, *windows


def cost_of(windows: Sequence[Window]) -> int:
    return sum(_size(point) for _, points in windows for point in points) // _MEDIANS_PER_RESULT_READ


def _size(point: Point) -> int:
    return sum(run.result_count for run in point.runs)


def op_trends(scope: Scope, windows: Sequence[Window]) -> list[OpTrend]:
    """Return the ops that slowed most first."""
    trends = [trend for window in windows for trend in _machine_trends(scope, *window)]
    return sorted(trends, key=lambda trend: (-round(trend.costs[-1], 3), natural(trend.name)))


def _machine_trends(scope: Scope, machine: StoredMachine, points: Sequence[Point]) -> list[OpTrend]:
    # The last commit may have measured only a few cases.
    telling = {points[-1], max(reversed(points), key=_size)}
    subjects = subject_ids(scope.reader, [run.id for point in telling for run in point.runs])
    ids = np.array(sorted(subjects - scope.catalog.archived), np.int64)
    index = scope.reader.series(scope.catalog.project)
    series = [index[series_id] for series_id in ids.tolist()]

    def values(point: Point) -> Floats:
        records = scope.reader.medians([run.id for run in point.runs])
        return padded.medians(padded.table_of(ids, records["series"], records["median"]))

    if not series:
        return []
    signs = np.array([[cost_sign(one.better)] for one in series])
    table = np.column_stack([values(point) for point in points])
    logs = signs * np.log(np.where(table > 2 * LEAST_SAMPLE, table, np.nan))  # A count of 0 has no ratio.
    rows = defaultdict(list)
    for row, one in enumerate(series):
        rows[one.name].append(row)
    chains = {name: chained(logs[own]) for name, own in rows.items()}
    return [
        OpTrend(name, machine, len(rows[name]), costs) for name, costs in chains.items() if len(costs) > 1
    ]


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
    start = median(levels[: min(_START, len(levels) // 2)] or [1])
    return [level / start for level in levels]
