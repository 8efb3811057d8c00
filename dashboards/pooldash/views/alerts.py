"""Alerts: what changed on the default branch, and what people decided about it."""

from itertools import takewhile
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response
from fastapi.responses import RedirectResponse

from pooldash.addresses import Address, Id, link
from pooldash.listing import Page
from pooldash.views.compare import recent_values
from pooldash.visit import Visit, heavy
from poolservice.alert_format import ChosenState, State, StateChange
from poolservice.alerts import change_state, list_alerts, read_alert
from poolservice.catalog import Catalog
from poolservice.errors import InvalidInput
from poolservice.fields import Name, Text

router = APIRouter()

_ALERTS_PER_PAGE = 15
_CASES_IN_A_LIST = 3
_COMMITS_AFTER = 8


class AlertsAddress(Address):
    path = "/alerts"

    state: State | Literal["all"] = "open"
    id: Id | None = None


@router.get(AlertsAddress.path)
@heavy
def alerts_page(visit: Visit, address: Annotated[AlertsAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        project = scope.catalog.project
    address = address.but(project=project.name)
    if address.id:
        alert = read_alert(visit.store, project.name, address.id)
        cases = Page.of(alert.cases, address.page)
        with visit.project(project.name) as scope:
            series = [scope.series(case.series_id) for case in cases.rows]
            values = recent_values(scope, series, _a_little_after(scope.catalog, alert.commit.sha))
            return scope.render("alert.html", address=address, alert=alert, page=cases, values=values)
    found = list_alerts(
        visit.store,
        project.name,
        states=[] if address.state == "all" else [address.state],
        limit=_ALERTS_PER_PAGE,
        offset=(address.page - 1) * _ALERTS_PER_PAGE,
        cases=_CASES_IN_A_LIST,
    )
    page = Page(found.alerts, found.total, address.page, _ALERTS_PER_PAGE)
    return visit.render("alerts.html", project, address=address, found=found, page=page)


def _a_little_after(catalog: Catalog, sha: str | None) -> str | None:
    """Return where a small history line should end, so that a change at this commit shows in it."""
    newer = list(takewhile(lambda later: later != sha, catalog.default_line))
    measured = [later for later in newer if later in catalog.by_commit]
    if len(newer) == len(catalog.default_line):
        return sha
    return measured[-_COMMITS_AFTER] if len(measured) > _COMMITS_AFTER else None


@router.post(AlertsAddress.path)
def change_alert(
    visit: Visit,
    project: Annotated[Name, Query()],
    id: Annotated[Id, Query()],
    state: Annotated[ChosenState | None, Form()] = None,
    note: Annotated[Text, Form()] = "",
) -> Response:
    token = visit.site.access.require_form_write(visit.request, project)
    if not (state or note.strip()):
        raise InvalidInput("note", "write a note, or choose what to do with the alert")
    change = StateChange(state=state, note=note.strip().replace("\r\n", "\n") or None)
    change_state(visit.store, project, id, change, author=token.name)
    return RedirectResponse(link(AlertsAddress.path, project=project, id=id), 303)
