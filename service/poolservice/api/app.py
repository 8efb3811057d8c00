"""The API as an application: routes, errors, offline docs, and the checks that every request passes."""

from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poolservice.api.access import Access, is_loopback
from poolservice.api.problems import error_response
from poolservice.api.routes import api_routes
from poolservice.errors import ServiceError, WrongHost
from poolservice.run_format import Run

_LOCKED_DOWN = "default-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_PAGE_POLICY = f"{_LOCKED_DOWN}; style-src 'self'; img-src 'self'"
# Swagger UI needs inline code. Its page holds no text from users.
_DOCS_POLICY = (
    f"{_LOCKED_DOWN}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'"
)


def create_api(access: Access) -> FastAPI:
    app = FastAPIOffline(title="poolbench", version=version("poolbench"), redoc_url=None)
    app.include_router(api_routes(access))
    for kind in (ServiceError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)
    app.add_middleware(_Guard, checks_host=not access.reads_need_token)
    _describe_runs(app)
    return app


def _describe_runs(app: FastAPI) -> None:
    """Add the run document to the OpenAPI schema: its route parses the body itself, so FastAPI cannot."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        run = Run.model_json_schema(ref_template="#/components/schemas/{model}")
        schema["components"]["schemas"].update(run.pop("$defs"), Run=run)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


class _Guard:
    """Sets security headers, and keeps other sites from reading an open server by rebinding their name."""

    def __init__(self, app: ASGIApp, checks_host: bool) -> None:
        self._app = app
        self._checks_host = checks_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = (
                    _DOCS_POLICY if scope["path"] == "/docs" else _PAGE_POLICY
                )
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Referrer-Policy"] = "no-referrer"
            await send(message)

        app = self._app
        if scope["type"] == "http" and self._checks_host:
            request = Request(scope)
            if not _names_loopback(request.headers.get("host", "")):
                app = error_response(
                    request, WrongHost("Host", "reach this server as localhost or 127.0.0.1")
                )
        await app(scope, receive, send_with_headers)


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False
