"""What a supervisor and a monitor ask. None of it waits for the threads that serve requests."""

from anyio import move_on_after, to_thread
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from poolservice.api.lanes import lanes
from poolservice.api.needs import TheAccess, TheStore
from poolservice.api.replies import errors
from poolservice.errors import Unavailable

router = APIRouter(tags=["health"])
_READY_WITHIN_S = 10


class Health(BaseModel):
    status: str = "ok"


@router.get("/healthz")
async def live() -> Health:
    """The process answers. It needs no token."""
    return Health()


@router.get("/readyz", responses=errors(503))
async def ready(request: Request, store: TheStore) -> Health:
    """The database answers too. It needs no token."""

    def ask_database() -> None:
        with store.reader() as reader:
            reader.projects()

    with move_on_after(_READY_WITHIN_S):
        await to_thread.run_sync(ask_database, abandon_on_cancel=True, limiter=lanes(request).quick)
        return Health()
    raise Unavailable("database", f"no answer within {_READY_WITHIN_S} s")


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **errors(401, 403, 503)},
)
async def metrics(request: Request, access: TheAccess) -> Response:
    """Prometheus metrics, for a caller that may read every project."""
    if not access.is_local(request):
        caller = await to_thread.run_sync(access.caller, request, limiter=lanes(request).quick)
        if not caller.reads_all:
            raise caller.refusal()
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
