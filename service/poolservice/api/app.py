"""The API as an application: routes, errors and offline docs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from poolservice.api import (
    alert_routes,
    compare_routes,
    health,
    import_routes,
    project_routes,
    run_routes,
    series_routes,
)
from poolservice.api.access import Access
from poolservice.api.guard import Guard
from poolservice.api.lanes import ORDINARY_THREADS, Lanes
from poolservice.api.metrics import Metered, Metrics
from poolservice.api.problems import error_response
from poolservice.api.query import refuse_ignored_parameters
from poolservice.api.replies import errors
from poolservice.compare.cache import ComparisonCache
from poolservice.errors import ServiceError
from poolservice.run_format import Run


def create_api(access: Access) -> FastAPI:
    app = FastAPIOffline(title="poolbench", version=version("poolbench"), redoc_url=None, lifespan=_lifespan)
    app.state.access = access
    app.state.comparisons = ComparisonCache()
    app.state.lanes = Lanes()
    app.state.metrics = Metrics()
    app.include_router(_version_1())
    app.include_router(health.router)
    for kind in (ServiceError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Guard, access=access)
    app.add_middleware(Metered, metrics=app.state.metrics)
    _describe_runs(app)
    return app


def _version_1() -> APIRouter:
    router = APIRouter(
        prefix="/api/v1",
        dependencies=[
            Depends(HTTPBearer(auto_error=False)),  # Only tells the OpenAPI schema.
            Depends(refuse_ignored_parameters),
        ],
        responses=errors(401, 403, 404, 422, 503),
    )
    for module in (project_routes, run_routes, series_routes, compare_routes, alert_routes, import_routes):
        router.include_router(module.router)
    return router


@asynccontextmanager
async def _lifespan(_app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = ORDINARY_THREADS
    yield


def _describe_runs(app: FastAPI) -> None:
    """Add the run document to the OpenAPI schema: its route parses the body itself, so FastAPI cannot."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        run = Run.model_json_schema(ref_template="#/components/schemas/{model}")
        schema["components"]["schemas"].update(run.pop("$defs"), Run=run)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
