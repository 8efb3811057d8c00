"""Series: find one, and follow it through the commits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import ne
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import Field

from pooldash.addresses import Filtered, Id
from pooldash.listing import Listing, Page, axes_of, by_case, natural, param_axis
from pooldash.views.compare import recent_values
from pooldash.views.samples import SamplesAddress, samples_of
from pooldash.visit import Scope, Visit
from poolservice.alerts import list_alerts
from poolservice.analysis.changes import Trend, trend_of
from poolservice.analysis.judgement import RULED_OUT
from poolservice.comparison import Revision
from poolservice.fields import Name
from poolservice.history import HistoryPoint, histories
from poolservice.measurements import format_change
from poolservice.run_format import CONTROL_IMPL, LEAST_SAMPLE, param_text
from poolservice.store.records import Series

router = APIRouter()

_OVERLAYS = 5
_ALERTS = 10


class SeriesAddress(Filtered):
    path = "/series"

    id: Id | None = None
    head: Name | None = None  # A branch or a commit to follow back.
    commits: int = Field(default=1000, ge=2, le=10_000)
    overlay: Name | None = None
    scale: Literal["absolute", "relative"] = "absolute"
    at: Name | None = None  # The commit whose samples are shown.
    start: Name | None = None  # The commits that the chart is zoomed to.
    end: Name | None = None


class Shift(NamedTuple):
    """A step or a drift."""

    kind: str
    verdict: str
    ratio: float
    before: Revision
    after: Revision
    changed_versions: dict[str, tuple[str | None, str | None]]


@router.get(SeriesAddress.path)
def series_page(visit: Visit, address: Annotated[SeriesAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        project = scope.catalog.project
        address = address.but(project=project.name)
        if address.id is None:
            return _list_page(scope, address)
        shown = _history(scope, address, scope.series(address.id))
    alerts = list_alerts(visit.store, project.name, series_id=address.id, limit=_ALERTS, cases=0, wait=False)
    return visit.render(
        "series.html", project, has_chart=True, address=address, alerts=alerts.alerts, **shown
    )


def _list_page(scope: Scope, address: SeriesAddress) -> Response:
    catalog = scope.catalog
    known = scope.reader.series(catalog.project).all[:]

    def listing() -> Listing[Series]:
        live = [s for s in known if s.id not in catalog.archived and s.machine_id in catalog.machines]
        # The control is drawn on its subject's page.
        followed = {(s.machine_id, s.case_digest) for s in live if s.impl != CONTROL_IMPL}
        rows = [s for s in live if s.impl != CONTROL_IMPL or (s.machine_id, s.case_digest) not in followed]
        axes = (axes_of(series, *catalog.machines[series.machine_id][1:]) for series in rows)
        return Listing(rows, axes, {"case": by_case})

    key = ("series", catalog.project.id, catalog.project.epoch, len(known), len(catalog.machines))
    found = scope.remembered(key, listing)
    selected, menus = found.select(address)
    page = Page.of(found.ordered(selected, address.sort), address.page)
    values = recent_values(scope, page.rows, address.head)
    return scope.render(
        "series_list.html", address=address, menus=menus, page=page, values=values, machines=catalog.machines
    )


def _history(scope: Scope, address: SeriesAddress, series: Series) -> dict[str, Any]:
    catalog = scope.catalog
    neighbours = _neighbours(scope, series)
    control = next(
        (other for other in neighbours.get("impl", {}).values() if other.impl == CONTROL_IMPL), None
    )
    overlaid = neighbours.get(address.overlay or "", {})
    lines = {_label(scope, series, address.overlay if overlaid else "impl"): series}
    lines |= {label: overlaid[label] for label in sorted(overlaid, key=natural)[:_OVERLAYS]}
    if control and control not in lines.values():
        lines["torch, the control"] = control
    else:
        control = None
    found = histories(scope.reader, catalog, list(lines.values()), address.head, address.commits)
    points = found[0].points
    trend = trend_of([point.value for point in points])
    shifts = _shifts(series, points, trend)

    shas = [point.commit.sha for point in points]
    at = catalog.resolve(address.at, "at") if address.at else None
    place = shas.index(at) if at in shas else len(shas) - 1
    at = at or (shas[place] if shas else None)
    chart = _chart(
        catalog.line(address.head), dict(zip(lines, (h.points for h in found), strict=True)), trend
    )
    return {
        "series": series,
        "machine": catalog.machines[series.machine_id],
        "branches": catalog.branches,
        "default_branch": catalog.default_branch,
        "is_archived": series.id in catalog.archived,
        "points": points,
        "trend": trend,
        "departure": _departure(points, trend),
        "shifts": shifts,
        "overlays": list(neighbours),
        "overlays_left_out": max(0, len(overlaid) - _OVERLAYS),
        "lines": lines,
        "control": control,
        "chart": chart
        | {"unit": series.unit, "control": bool(control), "relative": address.scale == "relative", "at": at}
        | {"shifts": [_marked(shift) for shift in shifts], "ids": [line.id for line in lines.values()]},
        "samples": at and samples_of(scope, SamplesAddress(project=address.project, id=series.id, head=at)),
        "older": shas[place - 1] if place > 0 else None,
        "newer": shas[place + 1] if 0 <= place < len(shas) - 1 else None,
    }


def _neighbours(scope: Scope, series: Series) -> dict[str, dict[str, Series]]:
    """Return the series that differ from this one on a single axis, by that axis and their value on it."""
    found: dict[str, dict[str, Series]] = defaultdict(dict)
    axes, values = list(series.params), list(series.params.values())
    for other in scope.reader.series(scope.catalog.project).find(
        name=series.name, machine_ids=scope.catalog.machines, without=scope.catalog.archived
    ):
        differing = ["impl"] * (other.impl != series.impl) + ["machine"] * (
            other.machine_id != series.machine_id
        )
        if other.case_digest != series.case_digest:
            unequal = list(map(ne, map(other.params.get, axes), values))
            if differing or sum(unequal) != 1 or other.params.keys() != series.params.keys():
                continue
            differing = [param_axis(axes[unequal.index(True)])]
        if len(differing) == 1 and other.unit == series.unit:
            found[differing[0]][_label(scope, other, differing[0])] = other
    return found


def _label(scope: Scope, series: Series, axis: str | None) -> str:
    for name, value in series.params.items():
        if param_axis(name) == axis:
            return param_text(value)
    machine = scope.catalog.machines[series.machine_id]
    return f"{machine.name} ({machine.device})" if axis == "machine" else series.impl


def _shifts(series: Series, points: Sequence[HistoryPoint], trend: Trend) -> list[Shift]:
    """Return the newest first."""
    shifts = []
    for change in reversed(trend.changes):
        before = next((point for point in points[: change.start][::-1] if point.value is not None), points[0])
        versions: dict[str, tuple[str | None, str | None]] = {}
        for point in points[change.start : change.end + 1]:
            versions |= point.changed_versions
        verdict = "regressed" if (change.ratio > 1) == (series.better == "lower") else "improved"
        shifts.append(
            Shift(change.kind, verdict, change.ratio, before.commit, points[change.end].commit, versions)
        )
    return shifts


def _departure(points: Sequence[HistoryPoint], trend: Trend) -> float | None:
    """Return the latest value over its level, if it is far from it. A change takes a few commits to last."""
    if not points or (value := points[-1].value) is None or (level := trend.levels[-1]) is None:
        return None
    ratio = max(value, LEAST_SAMPLE) / max(level, LEAST_SAMPLE)
    return ratio if abs(math.log(ratio)) > max(RULED_OUT, 4 * trend.noise) else None


def _marked(shift: Shift) -> dict[str, object]:
    text = ("drift " if shift.kind == "drift" else "") + format_change(shift.ratio)
    return {"before": shift.before.sha, "after": shift.after.sha, "verdict": shift.verdict, "text": text}


def _chart(newest_first: Sequence[str], lines: dict[str, list[HistoryPoint]], trend: Trend) -> dict[str, Any]:
    """Describe the lines for charts.js. The first is the series itself. All texts are plain."""
    commits = {point.commit.sha: point.commit for points in lines.values() for point in points}
    places = {sha: place for place, sha in enumerate(sha for sha in newest_first[::-1] if sha in commits)}
    own = next(iter(lines.values()))
    return {
        "commits": [
            [
                sha,
                (commits[sha].subject or "")[:80],
                time.date().isoformat() if (time := commits[sha].time) else "",
            ]
            for sha in places
        ],
        "lines": [
            {
                "name": label,
                "x": [places[point.commit.sha or ""] for point in points],
                "y": [point.value and float(f"{point.value:.5g}") for point in points],
            }
            for label, points in lines.items()
        ],
        "levels": [level and float(f"{level:.5g}") for level in trend.levels],
        "noise": trend.noise,
        "faults": [[places[p.commit.sha or ""], p.status] for p in own if p.status != "ok"],
        "versions": [
            [
                places[p.commit.sha or ""],
                [f"{name}: {a or 'none'} \u2192 {b or 'none'}"[:120] for name, (a, b) in found],
            ]
            for p in own
            if (found := p.changed_versions.items())
        ],
    }
