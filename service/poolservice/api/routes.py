"""The endpoints under /api/v1."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from poolservice.api.bodies import with_body
from poolservice.api.needs import REF, ReadableProject, TheAccess, TheStore, Writer
from poolservice.api.replies import errors, json_reply
from poolservice.compare.stored import compare_commits, compare_run
from poolservice.comparison import Comparison
from poolservice.errors import InvalidInput
from poolservice.history import History, read_history
from poolservice.listings import Receipt, TokenInfo
from poolservice.run_format import Name, parse_run

router = APIRouter()
_RUN_BODY = {
    "required": True,
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}},
}


@router.get("/token")
def describe_token(request: Request, access: TheAccess) -> TokenInfo:
    """Say what the caller's token allows."""
    return TokenInfo(**access.bearer(request)._asdict())


@router.post(
    "/runs",
    status_code=201,
    response_model=Receipt,
    responses={200: {"model": Receipt, "description": "Stored already"}, **errors(409, 413, 415)},
    openapi_extra={"requestBody": _RUN_BODY},
)
async def add_run(request: Request, writer: Writer, store: TheStore) -> Response:
    """Store a run, whole or not at all."""

    def store_run(body: bytes) -> Receipt:
        run = parse_run(body)
        writer.require_write(run.project)
        return Receipt(id=run.id, project=run.project, created=store.add_run(run))

    # The body is read here, so that a caller without a token cannot make the server parse it.
    receipt = await with_body(request, store_run)
    return json_reply(receipt, 201 if receipt.created else 200)


@router.get("/compare", response_model=Comparison)
def compare(
    store: TheStore,
    project: ReadableProject,
    head: Annotated[Name | None, Query(description=REF)] = None,
    base: Annotated[Name | None, Query(description=f"{REF} By default it follows from ancestry.")] = None,
    machine: Name | None = None,
    run: Annotated[Name | None, Query(description="One run's id, in place of `head`.")] = None,
    limit: Annotated[int | None, Query(ge=0, description="Return only the worst cases.")] = None,
) -> Response:
    """Compare a commit, or one run, with its baseline."""
    if run and not (head or base or machine):
        comparison = compare_run(store, project, run)
    elif head and not run:
        comparison = compare_commits(store, project, head, base, machine)
    else:
        raise InvalidInput("head", "give either `head`, or `run` without `base` and `machine`")
    comparison.cases, comparison.peers = comparison.cases[:limit], comparison.peers[:limit]
    return json_reply(comparison)


@router.get("/history", response_model=History)
def history(
    store: TheStore,
    project: ReadableProject,
    name: Name | None = None,
    impl: Name | None = None,
    param: Annotated[list[str] | None, Query(description="`AXIS=VALUE`; may be repeated.")] = None,
    machine: Name | None = None,
    head: Annotated[Name | None, Query(description=f"{REF} By default the default branch.")] = None,
    commits: Annotated[int, Query(ge=1, le=10_000, description="The latest so many.")] = 1000,
    limit: Annotated[int, Query(ge=0, le=1000, description="Series on a page.")] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """List series with their value at each measured commit."""
    found = read_history(
        store,
        project,
        name=name,
        impl=impl,
        params=param or (),
        machine=machine,
        head=head,
        commits=commits,
        limit=limit,
        offset=offset,
    )
    return json_reply(found)
