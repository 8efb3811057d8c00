"""One format for every error."""

import logging
from http import HTTPMethod

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import Match

from poolservice.errors import InvalidInput, ServiceError, Unauthorized, Unavailable

_log = logging.getLogger("uvicorn.error")


class Problem(BaseModel):
    place: str = Field(description="A path into the body, a parameter or a header.")
    cause: str


class ErrorBody(BaseModel):
    error: Problem


def as_service_error(error: Exception) -> ServiceError:
    if isinstance(error, Unavailable) and error.place == "database":
        # A driver names hosts and users, and without the database nobody's token can be checked.
        _log.warning("%s", error)
        return Unavailable("database", "it cannot be used now; the server's log has the cause")
    if isinstance(error, ServiceError):
        return error
    if isinstance(error, RequestValidationError):
        # The first step only says "query".
        return InvalidInput.from_pydantic({**found, "loc": found["loc"][1:]} for found in error.errors())
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, ServiceError):  # FastAPI wraps what is raised while it reads a body.
            return error.__cause__
        if error.status_code == 400:
            return InvalidInput("body", error.detail)
        converted = ServiceError("URL", error.detail)
        converted.status = error.status_code
        return converted
    return ServiceError("server", "an internal error occurred; the server's log has the details")


def is_for_programs(request: Request) -> bool:
    """Whether an error belongs in JSON, and not on a page."""
    path: str = request.scope["path"]
    return path.startswith("/api/") or path in ("/healthz", "/readyz", "/metrics")


def error_response(request: Request, error: Exception) -> JSONResponse:
    problem = as_service_error(error)
    headers = {"Allow": _allowed_methods(request)} if problem.status == 405 else None
    if isinstance(problem, Unauthorized):
        headers = {"WWW-Authenticate": "Bearer"}
    body = ErrorBody(error=Problem(place=problem.place, cause=problem.cause))
    return JSONResponse(body.model_dump(), problem.status, headers)


def _allowed_methods(request: Request) -> str:
    """Starlette would name only those of the first route that has this path."""
    return ", ".join(
        method
        for method in HTTPMethod
        if any(
            route.matches({**request.scope, "method": method})[0] is Match.FULL
            for route in request.app.routes
        )
    )
