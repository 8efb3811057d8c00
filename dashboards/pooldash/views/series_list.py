"""The list of a project's series, with those that broke or got worse first."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from fastapi import Response

from pooldash.addresses import Filtered
from pooldash.listing import Listing, Page, SortKeys, axes_of, by_case
from pooldash.views.latest_values import (
    COMMITS,
    FIRST_FEW,
    NOTABLE,
    latest_points,
    standing_faults,
    values_at,
)
from pooldash.visit import Scope
from poolservice.analysis import padded
from poolservice.compare.plan import Point
from poolservice.history import MOST_COMMITS, HistoryPoint, histories
from poolservice.run_format import CONTROL_IMPL, LEAST_SAMPLE, Status
from poolservice.store.records import Series

_RANKS = {"wrong": 0, "failed": 1, "idle": 3}  # All others come between, by their change.


class Row(NamedTuple):
    series: Series
    status: Status | Literal["worse", "steady", "better", "idle"]  # Idle: not among the latest commits.
    ratio: float | None  # The latest value over the first few.
    cost: float | None  # The same, but higher is worse.


_SORT_KEYS: SortKeys[Row] = {"case": lambda row: by_case(row.series), "change": lambda row: row.cost}


def list_page(scope: Scope, address: Filtered, head: str | None) -> Response:
    catalog = scope.catalog
    known, windows = scope.reader.series(catalog.project).all[:], latest_points(catalog, catalog.line(head))

    def listing() -> Listing[Row]:
        by_machine = defaultdict(list)
        for series in _listed(scope, known):
            by_machine[series.machine_id].append(series)
        rows = [
            row
            for machine_id, own in by_machine.items()
            for row in _rows(scope, own, windows.get(machine_id, ()))
        ]
        rows.sort(key=lambda row: (_RANKS.get(row.status, 2), -(row.cost or 1)))
        axes = (
            axes_of(row.series, *catalog.machines[row.series.machine_id][1:]) | {"status": row.status}
            for row in rows
        )
        return Listing(rows, axes, _SORT_KEYS)

    key = ("series", catalog.project.id, catalog.project.epoch, len(known), *windows.items())
    found = scope.remembered(key, listing)
    selected, menus = found.select(address)
    page = Page.of(found.ordered(selected, address.sort), address.page)
    return scope.render(
        "series_list.html",
        address=address,
        menus=menus,
        page=page,
        points=_latest_history(scope, page.rows, head),
        machines=catalog.machines,
    )


def _listed(scope: Scope, known: Sequence[Series]) -> list[Series]:
    catalog = scope.catalog
    live = [s for s in known if s.id not in catalog.archived and s.machine_id in catalog.machines]
    # The control is drawn on its subject's page.
    followed = {(s.machine_id, s.case_digest) for s in live if s.impl != CONTROL_IMPL}
    return [s for s in live if s.impl != CONTROL_IMPL or (s.machine_id, s.case_digest) not in followed]


def _rows(scope: Scope, own: Sequence[Series], points: Sequence[Point]) -> Iterator[Row]:
    """Read commits from both ends of the window, and only until every series has its values."""
    ids = np.array([series.id for series in own], np.int64)
    values = cache(lambda place: values_at(scope, points[place], ids))
    faults = standing_faults(scope, points, ids, values)
    latest, places = np.full(len(own), np.nan), np.zeros(len(own), np.intp)
    is_open = ~np.isin(ids, list(faults))
    for place in reversed(range(len(points))):
        if is_open.any():
            latest[is_open], places[is_open] = values(place)[is_open], place
            is_open &= np.isnan(latest)
    first, counts = np.full((len(own), FIRST_FEW), np.nan), np.zeros(len(own), np.intp)
    for place in range(len(points)):
        if (is_wanted := (counts < FIRST_FEW) & (place < places)).any():
            rows = np.flatnonzero(is_wanted & ~np.isnan(values(place)))
            first[rows, counts[rows]] = values(place)[rows]
            counts[rows] += 1
    ratios = np.maximum(latest, LEAST_SAMPLE) / np.maximum(padded.medians(first), LEAST_SAMPLE)
    for series, value, ratio in zip(own, latest.tolist(), ratios.tolist(), strict=True):
        if math.isnan(ratio):
            yield Row(
                series, faults.get(series.id) or ("idle" if math.isnan(value) else "steady"), None, None
            )
        else:
            cost = ratio if series.better == "lower" else 1 / ratio
            yield Row(
                series,
                "worse" if cost >= NOTABLE else "better" if cost <= 1 / NOTABLE else "steady",
                ratio,
                cost,
            )


def _latest_history(scope: Scope, rows: Sequence[Row], head: str | None) -> dict[int, list[HistoryPoint]]:
    """Return each series' last points. Those of an idle one may lie far back."""
    points: dict[int, list[HistoryPoint]] = {}
    for is_idle, commits in ((False, COMMITS), (True, MOST_COMMITS)):
        wanted = [row.series for row in rows if (row.status == "idle") == is_idle]
        found = histories(scope.reader, scope.catalog, wanted, head, commits, last_points=COMMITS)
        points |= {series.id: history.points for series, history in zip(wanted, found, strict=True)}
    return points
