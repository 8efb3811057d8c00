"""Add the pages, and their way of showing errors, to the application."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from pooldash import assets
from pooldash.rendering import templates
from pooldash.views import alerts, badge, commits, compare, kernels, overview, samples, series, sign_in
from pooldash.visit import NoProjects, Site, Visitor
from poolservice.api.access import Access
from poolservice.api.problems import as_service_error, error_response, is_for_programs
from poolservice.errors import ServiceError, Unauthorized


def add_pages(app: FastAPI, access: Access) -> None:
    app.state.site = Site(access, app.state.comparisons)
    for module in (assets, overview, commits, compare, series, samples, kernels, alerts, badge, sign_in):
        app.include_router(module.router, include_in_schema=False)
    for kind in (ServiceError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_page)
    app.add_exception_handler(NoProjects, _empty_page)


def _empty_page(request: Request, _error: Exception) -> Response:
    return Visitor(request).render("empty.html", None)


async def _error_page(request: Request, error: Exception) -> Response:
    """These pages ask the database nothing: that may be what failed."""
    if is_for_programs(request):
        return error_response(request, error)
    problem = as_service_error(error)
    here = f"{request.url.path}?{request.url.query}"
    if request.method == "POST" and problem.place == "Authorization":
        return sign_in.form_page(here, await sign_in.unsent_fields(request), problem)
    if isinstance(problem, Unauthorized):
        return sign_in.form_page(here, refusal=problem)
    back = sign_in.own_page(here if request.method == "GET" else "/")
    return HTMLResponse(
        templates.get_template("error.html").render(problem=problem, next=back), problem.status
    )
