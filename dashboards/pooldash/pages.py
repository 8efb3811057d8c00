"""The routes and templates of the pages."""

import math
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from pooldash import view
from poolservice.api.access import Access, require_project
from poolservice.api.problems import as_service_error, error_response
from poolservice.compare.cache import ComparisonCache
from poolservice.errors import ServiceError, Unauthorized
from poolservice.measurements import format_change, format_params, format_value


def _bar_position(ratio: float) -> float:
    """Map a ratio to 4..96, with room near 1 for a few percent and still some for twice as slow."""
    return round(50 + 46 * max(-1, min(1, math.asinh(math.log(ratio) / 0.05) / 3.8)), 1)


_templates = Environment(
    loader=PackageLoader("pooldash"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(value=format_value, change=format_change, params=format_params, bar=_bar_position)
_templates.globals.update(rows_per_page=view.ROWS_PER_PAGE, commits_per_page=view.COMMITS_PER_PAGE)


def _render(template: str, **context: object) -> str:
    return _templates.get_template(template).render(context)


def add_pages(app: FastAPI, access: Access) -> None:
    cache = ComparisonCache()
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (ServiceError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_page)

    @app.get("/", include_in_schema=False)
    def commits_page(request: Request, address: Annotated[view.Address, Query()]) -> HTMLResponse:
        grant = access.to_read(request)
        with access.store.reader() as reader:
            projects = [project.name for project in reader.projects() if grant.covers(project.name)]
            project = address.project or next(reversed(projects), None)
            if project is None:
                return HTMLResponse(_render("empty.html"))
            require_project(grant, project)
            shown = view.build_view(reader, cache, project, address)
        return HTMLResponse(_render("commits.html", projects=sorted(projects), **vars(shown)))


def _error_page(request: Request, error: Exception) -> Response:
    if request.scope["path"].startswith("/api/"):
        return error_response(request, error)
    problem = as_service_error(error)
    # Basic makes the browser ask for the token, and needs no session or cookie.
    headers = {"WWW-Authenticate": 'Basic realm="poolbench"'} if isinstance(problem, Unauthorized) else None
    return HTMLResponse(_render("error.html", problem=problem), problem.status, headers)
