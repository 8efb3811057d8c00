"""The endpoints under /api/v1."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from poolservice import limits
from poolservice.api.access import Access, require_project
from poolservice.api.problems import ErrorBody
from poolservice.api.query import refuse_ignored_parameters
from poolservice.compare.stored import compare_commits, compare_run
from poolservice.comparison import Comparison
from poolservice.errors import InvalidInput, TooLarge
from poolservice.history import History, read_history
from poolservice.run_format import Name, parse_run
from poolservice.store.tokens import Grant

_REF = "A SHA, at least its first 4 digits, or a branch."
_RUN_BODY = {
    "required": True,
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}},
}


class Receipt(BaseModel):
    id: str
    project: str
    created: bool = Field(description="False if this run was stored already.")


def _errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorBody} for status in statuses}


def _json(model: BaseModel, status: int = 200) -> Response:
    # Returning the model itself would have FastAPI validate all of it again.
    return Response(model.model_dump_json(), status, media_type="application/json")


async def _read_body(request: Request) -> bytes:
    too_large = TooLarge("body", f"a run may take {limits.BODY_BYTES // 2**20} MiB; split it into shards")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise InvalidInput("body", "the upload was cut off") from None
    return bytes(body)


def api_routes(access: Access) -> APIRouter:
    store = access.store
    router = APIRouter(
        prefix="/api/v1",
        dependencies=[
            Depends(HTTPBearer(auto_error=False)),  # Only tells the OpenAPI schema.
            Depends(refuse_ignored_parameters),
        ],
        responses=_errors(401, 403, 422, 503),
    )

    def readable(project: Annotated[Name, Query()], grant: Annotated[Grant, Depends(access.to_read)]) -> str:
        require_project(grant, project)
        return project

    @router.post(
        "/runs",
        status_code=201,
        response_model=Receipt,
        responses={200: {"model": Receipt, "description": "Stored already"}, **_errors(409, 413)},
        openapi_extra={"requestBody": _RUN_BODY},
    )
    async def add_run(request: Request, grant: Annotated[Grant, Depends(access.to_write)]) -> Response:
        """Store a run, whole or not at all."""
        # The body is read here, so that a caller without a token cannot make the server parse it.
        run = await run_in_threadpool(parse_run, await _read_body(request))
        require_project(grant, run.project)
        created = await run_in_threadpool(store.add_run, run)
        return _json(Receipt(id=run.id, project=run.project, created=created), 201 if created else 200)

    @router.get("/compare", response_model=Comparison, responses=_errors(404))
    def compare(
        project: Annotated[str, Depends(readable)],
        head: Annotated[Name | None, Query(description=_REF)] = None,
        base: Annotated[
            Name | None, Query(description=f"{_REF} By default it follows from ancestry.")
        ] = None,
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
        return _json(comparison)

    @router.get("/history", response_model=History, responses=_errors(404))
    def history(
        project: Annotated[str, Depends(readable)],
        name: Name | None = None,
        impl: Name | None = None,
        param: Annotated[list[str] | None, Query(description="`AXIS=VALUE`; may be repeated.")] = None,
        machine: Name | None = None,
        head: Annotated[Name | None, Query(description=f"{_REF} By default the default branch.")] = None,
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
        return _json(found)

    return router
