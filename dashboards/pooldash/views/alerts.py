"""Alerts: what changed on the default branch, and what people decided about it."""

import math
from functools import partial
from itertools import takewhile
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Query, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from pooldash.addresses import Address, Id, link
from pooldash.listing import Page
from pooldash.views.compare import recent_values
from pooldash.visit import Visit, Visitor, heavy
from poolservice.alert_format import ChosenState, State, StateChange
from poolservice.alerts import change_state, list_alerts, read_alert
from poolservice.alerts.refreshing import unscanned_machines
from poolservice.catalog import Catalog
from poolservice.errors import Conflict, InvalidInput
from poolservice.fields import Name

router = APIRouter()

_ALERTS_PER_PAGE = 15
_CASES_IN_A_LIST = 3
_COMMITS_AFTER = 8
_RELOAD_S = 3


class AlertsAddress(Address):
    path = "/alerts"

    state: State | Literal["all"] = "open"
    id: Id | None = None


class Refusal(NamedTuple):
    """Why a form was not saved, and its note, which the page gives back."""

    cause: str
    note: str


@router.get(AlertsAddress.path)
@heavy
def alerts_page(visit: Visit, address: Annotated[AlertsAddress, Query()]) -> Response:
    """It shows what is stored, and says if the server has yet to scan some runs."""
    with visit.project(address.project) as scope:
        project = scope.catalog.project
    address = address.but(project=project.name)
    if address.id:
        return _alert_page(visit, project.name, address.id, address)
    states = [] if address.state == "all" else [address.state]
    listed = partial(
        list_alerts, visit.store, project.name, states=states, cases=_CASES_IN_A_LIST, wait=False
    )
    number = address.page
    found = listed(limit=_ALERTS_PER_PAGE, offset=(number - 1) * _ALERTS_PER_PAGE)
    if found.total and not found.alerts:  # A number past the end means the last page.
        number = math.ceil(found.total / _ALERTS_PER_PAGE)
        found = listed(limit=_ALERTS_PER_PAGE, offset=(number - 1) * _ALERTS_PER_PAGE)
    page = Page(found.alerts, found.total, number, _ALERTS_PER_PAGE)
    response = visit.render("alerts.html", project, address=address, found=found, page=page)
    if found.pending and not found.alerts:  # With no alert there is no form, so a reload loses no note.
        response.headers["Refresh"] = str(_RELOAD_S)
    return response


def _alert_page(
    visit: Visitor, project: str, alert_id: int, address: AlertsAddress, refusal: Refusal | None = None
) -> Response:
    alert = read_alert(visit.store, project, alert_id, wait=False)
    cases = Page.of(alert.cases, address.page)
    with visit.project(project) as scope:
        series = [scope.series(case.series_id) for case in cases.rows]
        return scope.render(
            "alert.html",
            address=address,
            alert=alert,
            page=cases,
            values=recent_values(scope, series, _a_little_after(scope.catalog, alert.commit.sha)),
            pending=bool(unscanned_machines(scope.reader, scope.catalog)),
            refusal=refusal,
        )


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
    note: Annotated[str, Form()] = "",
    version: Annotated[Name | None, Form()] = None,
) -> Response:
    token = visit.site.access.require_form_write(visit.request, project)
    note = note.strip().replace("\r\n", "\n")
    try:
        change_state(visit.store, project, id, _change(state, note, version), author=token.name)
    except (InvalidInput, Conflict) as error:
        response = _alert_page(
            visit, project, id, AlertsAddress(project=project, id=id), Refusal(error.cause, note)
        )
        response.status_code = error.status
        return response
    return RedirectResponse(link(AlertsAddress.path, project=project, id=id), 303)


def _change(state: ChosenState | None, note: str, version: str | None) -> StateChange:
    try:
        return StateChange(state=state, note=note or None, version=version)
    except ValidationError as error:
        raise InvalidInput.from_pydantic(error.errors(include_input=False)) from None
