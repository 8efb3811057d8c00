"""Series: follow one through the commits."""

from collections import defaultdict
from collections.abc import Sequence
from operator import ne
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import Field

from pooldash.addresses import Filtered, Id
from pooldash.listing import natural, param_axis
from pooldash.views.samples import SamplesAddress, samples_of
from pooldash.views.series_changes import Shift, Story, story_of
from pooldash.views.series_list import list_page
from pooldash.visit import Scope, Visit
from poolservice.alerts import list_alerts
from poolservice.fields import Name
from poolservice.history import MOST_COMMITS, HistoryPoint, histories
from poolservice.measurements import format_change, format_params
from poolservice.run_format import CONTROL_IMPL, param_text
from poolservice.store.records import Series

router = APIRouter()

_OVERLAYS = 5
_CHOICES = 200
_ALERTS = 10


class SeriesAddress(Filtered):
    path = "/series"

    id: Id | None = None
    head: Name | None = None  # A branch or a commit to follow back.
    commits: int = Field(default=1000, ge=2, le=MOST_COMMITS)  # How many of the series' points are drawn.
    overlay: Name | None = None  # `only` then chooses among its lines.
    scale: Literal["absolute", "relative"] = "absolute"
    at: Name | None = None  # The commit whose samples are shown,
    line: Id | None = None  # and their series, if it is another line of the chart.
    start: Name | None = None  # The commits that the chart is zoomed to.
    end: Name | None = None


class Line(NamedTuple):
    label: str
    series: Series
    points: list[HistoryPoint]  # The whole history.


class OverlayChoice(NamedTuple):
    label: str
    is_drawn: bool
    link: str  # Adds the line, or takes it away.


@router.get(SeriesAddress.path)
def series_page(visit: Visit, address: Annotated[SeriesAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        project = scope.catalog.project
        address = address.but(project=project.name)
        if address.id is None:
            return list_page(scope, address, address.head)
        shown = _history(scope, address, scope.series(address.id))
    alerts = list_alerts(visit.store, project.name, series_id=address.id, limit=_ALERTS, cases=0, wait=False)
    return visit.render(
        "series.html", project, has_chart=True, address=address, alerts=alerts.alerts, **shown
    )


def _history(scope: Scope, address: SeriesAddress, series: Series) -> dict[str, Any]:
    catalog, neighbours = scope.catalog, _neighbours(scope, series)
    overlaid = neighbours.get(address.overlay or "", {})
    choices = _overlay_choices(address, sorted(overlaid, key=natural))
    wanted = {_label(scope, series, address.overlay if overlaid else "impl"): series}
    wanted |= {choice.label: overlaid[choice.label] for choice in choices if choice.is_drawn}
    control = neighbours.get("impl", {}).get(CONTROL_IMPL)
    if has_control := bool(control and control not in wanted.values()):
        wanted["torch, the control"] = neighbours["impl"][CONTROL_IMPL]
    # Changes are sought in the whole history, so that they are the same however much of it is drawn.
    found = histories(scope.reader, catalog, list(wanted.values()), address.head, MOST_COMMITS)
    lines = [Line(*named, history.points) for named, history in zip(wanted.items(), found, strict=True)]
    branch, points = catalog.line(address.head), lines[0].points
    story = story_of(catalog, branch, points, series.better)
    measured = [sha for sha in branch if sha in catalog.singles[series.machine_id]]
    picked = next((line for line in lines if line.series.id == address.line), lines[0])
    selection = _selection(scope, address, picked)
    return selection | {
        "series": series,
        "machine": catalog.machines[series.machine_id],
        "branches": catalog.branches,
        "default_branch": catalog.default_branch,
        "is_archived": series.id in catalog.archived,
        "points": points,
        "story": story,
        "earlier": next(iter(measured[MOST_COMMITS:]), None),
        "overlays": list(neighbours),
        "choices": choices if len(choices) > _OVERLAYS else [],
        "picked": _title(scope, picked.series),
        "chart": _chart(scope, branch, lines, story, address.commits)
        | {"unit": series.unit, "control": has_control, "relative": address.scale == "relative"}
        | {"at": selection["at"], "picked": lines.index(picked)},
    }


def _overlay_choices(address: SeriesAddress, labels: Sequence[str]) -> list[OverlayChoice]:
    """A line that is added to a full chart takes the place of the one that was chosen first."""
    terms = {f"{address.overlay}={label}": label for label in labels}
    drawn = [term for term in address.only if term in terms][-_OVERLAYS:] or list(terms)[:_OVERLAYS]

    def toggling(term: str) -> str:
        only = [other for other in drawn if other != term] if term in drawn else [*drawn, term][-_OVERLAYS:]
        return address.link(only=only, overlay=address.overlay if only else None)

    offered = [term for place, term in enumerate(terms) if place < _CHOICES or term in drawn]
    return [OverlayChoice(terms[term], term in drawn, toggling(term)) for term in offered]


def _selection(scope: Scope, address: SeriesAddress, line: Line) -> dict[str, Any]:
    """Return the samples of one point, by default the latest, and the commits beside it."""
    shas = [point.commit.sha for point in line.points]
    at = scope.catalog.resolve(address.at, "at") if address.at else next(reversed(shas), None)
    place = shas.index(at) if at in shas else None
    return {
        "at": at,
        "samples": at
        and samples_of(scope, SamplesAddress(project=address.project, id=line.series.id, head=at)),
        "older": shas[place - 1] if place else None,
        "newer": shas[place + 1] if place is not None and place + 1 < len(shas) else None,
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


def _title(scope: Scope, series: Series) -> str:
    case = f"{series.name} {format_params(series.params)}".strip()
    return f"{case} \u00b7 {series.impl} \u00b7 {_label(scope, series, 'machine')}"


def _marked(shift: Shift) -> dict[str, object]:
    text = ("drift " if shift.kind == "drift" else "") + format_change(shift.ratio)
    return {"after": shift.after.sha, "verdict": shift.verdict, "text": text}


def _chart(
    scope: Scope, newest_first: Sequence[str], lines: Sequence[Line], story: Story, count: int
) -> dict[str, Any]:
    """Describe the last `count` points of the first line, and the others beside them. All texts are plain."""
    own = lines[0].points[-count:]
    if len(own) < len(lines[0].points):
        newest_first = newest_first[: newest_first.index(own[0].commit.sha) + 1]
    commits = {point.commit.sha: point.commit for line in lines for point in line.points}
    places = {sha: place for place, sha in enumerate(sha for sha in newest_first[::-1] if sha in commits)}

    def described(line: Line) -> dict[str, Any]:
        drawn = [point for point in line.points if point.commit.sha in places]
        return {
            "id": line.series.id,
            "name": line.label,
            "title": _title(scope, line.series),
            "x": [places[point.commit.sha or ""] for point in drawn],
            "y": [point.value and float(f"{point.value:.5g}") for point in drawn],
        }

    return {
        "commits": [
            [
                sha,
                (commits[sha].subject or "")[:80],
                time.date().isoformat() if (time := commits[sha].time) else "",
            ]
            for sha in places
        ],
        "lines": list(map(described, lines)),
        "levels": [level and float(f"{level:.5g}") for level in story.trend.levels[-count:]],
        "noise": story.trend.noise,
        "shifts": [_marked(shift) for shift in sorted(story.shifts, key=lambda shift: -shift.size)],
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
