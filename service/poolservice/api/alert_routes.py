"""The endpoints for alerts. Webhooks have none: only the operator sets their addresses."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from pydantic import ValidationError
from starlette.convertors import StringConvertor, register_url_convertor

from poolservice import alerts
from poolservice.alert_format import (
    Alert,
    AlertedCases,
    AlertList,
    Confirmation,
    Recorded,
    State,
    StateChange,
)
from poolservice.alerts.refreshing import is_behind, refresh
from poolservice.alerts.watcher import watching
from poolservice.api.bodies import with_body
from poolservice.api.lanes import lanes
from poolservice.api.needs import Paging, ReadableProject, Ref, TheStore, WritableProject, Writer
from poolservice.api.replies import CSV, Format, csv_reply, errors, json_reply, list_reply
from poolservice.errors import InvalidInput
from poolservice.fields import Name


@asynccontextmanager
async def _in_background(app: FastAPI) -> AsyncIterator[None]:
    with watching(app.state.access.store):
        yield


class _NotCases(StringConvertor):
    regex = "(?!cases$)[^/]+"  # /alerts/cases is no alert, whatever the method.


async def _scanned_project(
    request: Request,
    store: TheStore,
    project: ReadableProject,
    wait: Annotated[bool, Query(description="For the newest runs to be scanned.")] = True,
) -> str:
    """Callers queue for a scan without a thread, so however many wait, they hold up no other request."""
    asked = time.monotonic()
    if wait and await to_thread.run_sync(is_behind, store, project):
        await to_thread.run_sync(partial(refresh, store, project, asked=asked), limiter=lanes(request).scans)
    return project


ScannedProject = Annotated[str, Depends(_scanned_project)]
register_url_convertor("alert", _NotCases())
router = APIRouter(tags=["alerts"], lifespan=_in_background)
AlertId = Annotated[int, Path(ge=1, lt=2**31)]
MostCases = Annotated[int | None, Query(ge=0, lt=2**31, description="Return only each alert's worst cases.")]
_CONFIRMATION = Confirmation.model_json_schema()  # Its route reads the body itself, so FastAPI cannot.
_CONFIRMATION["properties"]["cases"]["items"] = _CONFIRMATION.pop("$defs")["ConfirmedCase"]
_IN_CSV = {"id", "state", "kind", "cause", "commit", "base", "headline", "note"}


@router.get("/alerts", response_model=AlertList, responses=CSV)
def list_alerts(
    store: TheStore,
    project: ScannedProject,
    page: Paging,
    format: Format,
    state: Annotated[list[State] | None, Query(description="May be repeated.")] = None,
    commit: Ref = None,
    series: Annotated[int | None, Query(ge=1, lt=2**31, description="Only alerts with this series.")] = None,
    cases: MostCases = None,
) -> Response:
    """List alerts, the newest commit first. CSV has a row a case."""
    found = alerts.list_alerts(
        store,
        project,
        states=state or (),
        commit=commit,
        series_id=series,
        limit=page.limit,
        offset=page.offset,
        cases=cases,
        wait=False,
    )
    if format == "json":
        return list_reply(format, found, found.alerts, found.total)
    rows = (
        {"alert": alert.model_dump(include=_IN_CSV), **case.model_dump()}
        for alert in found.alerts
        for case in alert.cases
    )
    return csv_reply(rows, found.total, ["alert.id"])


@router.post(
    "/alerts",
    status_code=201,
    response_model=Recorded,
    responses={200: {"model": Recorded, "description": "It had an alert already"}, **errors(413, 415)},
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": _CONFIRMATION}}}
    },
)
async def record_regression(request: Request, store: TheStore, project: WritableProject) -> Response:
    """Record a regression that paired measurement confirmed. It joins the detector's alert, if any."""

    def record(body: bytes) -> Response:
        try:
            confirmation = Confirmation.model_validate_json(body)
        except ValidationError as error:
            raise InvalidInput.from_pydantic(error.errors(include_input=False)) from None
        recorded = alerts.record_regression(store, project, confirmation)
        return json_reply(recorded, 201 if recorded.new else 200)

    return await with_body(request, record)


@router.get("/alerts/cases", response_model=AlertedCases)
def alerted_cases(
    store: TheStore,
    project: ScannedProject,
    base: Annotated[Name, Query(description="The last commit before the range.")],
    head: Annotated[Name, Query(description="The last commit in it.")],
) -> Response:
    """List the cases that have an alert, in any state, for getting worse within `base..head`."""
    return json_reply(alerts.alerted_cases(store, project, base, head, wait=False))


@router.get("/alerts/{id:alert}", response_model=Alert)
def read_alert(store: TheStore, project: ScannedProject, id: AlertId, cases: MostCases = None) -> Response:
    """Read one alert."""
    return json_reply(alerts.read_alert(store, project, id, cases=cases, wait=False))


@router.patch("/alerts/{id:alert}", response_model=Alert, responses=errors(409, 413))
def change_alert(
    store: TheStore, project: WritableProject, writer: Writer, id: AlertId, change: StateChange
) -> Response:
    """Set an alert's state, add a note, or both."""
    author = writer.token.name if writer.token else None
    return json_reply(alerts.change_state(store, project, id, change, author=author))
