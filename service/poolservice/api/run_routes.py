"""The endpoints for runs and their results."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Path, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from poolservice import browsing
from poolservice.api.bodies import alone, with_body
from poolservice.api.lanes import lanes
from poolservice.api.needs import (
    Cases,
    Machines,
    Paging,
    ReadableProject,
    Ref,
    TheStore,
    WritableProject,
    Writer,
)
from poolservice.api.replies import CSV, Format, csv_stream, errors, json_reply, list_reply
from poolservice.errors import InvalidInput
from poolservice.fields import Name
from poolservice.listings import Receipt, ResultPage, RunChange, RunInfo, RunList
from poolservice.result_pages import CURSOR_PATTERN, ROWS_PER_PAGE, all_pages, read_results, result_columns
from poolservice.run_format import parse_run
from poolservice.tabular import flatten


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"  # A run's id may hold slashes and line breaks.


register_url_convertor("text", _AnyText())
router = APIRouter(tags=["runs"])
RunId = Annotated[Name, Path(description="The run's id, percent-encoded.")]
_RESULTS_AT_ONCE = 1000
_RUN_DOCUMENT = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}}}


@router.post(
    "/runs",
    status_code=201,
    response_model=Receipt,
    responses={200: {"model": Receipt, "description": "Stored already"}, **errors(409, 413, 415)},
    openapi_extra={"requestBody": {"required": True, **_RUN_DOCUMENT}},
)
async def add_run(request: Request, writer: Writer, store: TheStore) -> Response:
    """Store a run, whole or not at all."""

    def store_run(body: bytes) -> Receipt:
        run = parse_run(body)
        writer.require_write(run.project)
        if created := store.add_run(run):
            request.app.state.metrics.results.inc(
                len(run.results) + len(run.base.results if run.base else ())
            )
        return Receipt(id=run.id, project=run.project, created=created)

    # The body is read here, so that a caller without a token cannot make the server parse it.
    receipt = await with_body(request, store_run)
    return json_reply(receipt, 201 if receipt.created else 200)


@router.get("/runs", response_model=RunList, responses=CSV)
def list_runs(
    store: TheStore,
    project: ReadableProject,
    machines: Machines,
    page: Paging,
    format: Format,
    commit: Ref = None,
    branch: Name | None = None,
    group: Name | None = None,
    withdrawn: Annotated[bool, Query(description="List the withdrawn runs, and no others.")] = False,
) -> Response:
    """List runs, without their results."""
    found = browsing.list_runs(
        store,
        project,
        machine=machines.machine,
        device=machines.device,
        commit=commit,
        branch=branch,
        group=group,
        withdrawn=withdrawn,
        **vars(page),
    )
    return list_reply(format, found, found.runs, found.total, RunInfo)


@router.get("/runs/{id:text}", responses={200: _RUN_DOCUMENT})
async def read_run(request: Request, store: TheStore, project: ReadableProject, id: RunId) -> Response:
    """Return one run with all its samples, in the form in which runs are sent."""
    document = await alone(request, lambda: browsing.read_run(store, project, id).model_dump_json())
    return Response(document, media_type="application/json")


@router.patch("/runs/{id:text}", responses=errors(409, 413))
def change_run(store: TheStore, project: WritableProject, id: RunId, change: RunChange) -> RunInfo:
    """Take a run out of every verdict, history and alert, or bring it back."""
    (store.withdraw_run if change.withdrawn else store.reinstate_run)(project, id)
    return browsing.describe_run(store, project, id)


@router.delete("/runs/{id:text}")
def delete_run(store: TheStore, project: WritableProject, id: RunId) -> RunInfo:
    """Withdraw a run and erase its results, for good. Its id stays taken."""
    store.withdraw_run(project, id, erase=True)
    return browsing.describe_run(store, project, id)


@router.get("/results", response_model=ResultPage, responses=CSV)
async def list_results(
    request: Request,
    store: TheStore,
    project: ReadableProject,
    cases: Cases,
    format: Format,
    commit: Ref = None,
    branch: Name | None = None,
    group: Name | None = None,
    run: Name | None = None,
    cursor: Annotated[str | None, Query(pattern=CURSOR_PATTERN, description="A page's `next`.")] = None,
    limit: Annotated[int | None, Query(ge=0, le=ROWS_PER_PAGE, description="By default 1,000.")] = None,
) -> Response:
    """List results with their samples. As CSV they come all at once."""
    selection = replace(cases, commit=commit, branch=branch, group=group, run=run)
    read_page = partial(read_results, store, project, selection)
    if format == "csv" and (cursor or limit is not None):
        raise InvalidInput("format", "CSV comes whole; leave out `cursor` and `limit`")

    def answer() -> Response:
        if format == "json":
            return json_reply(read_page(cursor, _RESULTS_AT_ONCE if limit is None else limit))
        first = read_page(None, 0)
        pages = all_pages(first, lambda following: read_page(following, _RESULTS_AT_ONCE))
        return csv_stream(result_columns(first.axes), (map(flatten, rows) for rows in pages))

    return await to_thread.run_sync(answer, limiter=lanes(request).heavy)
