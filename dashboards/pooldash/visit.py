"""What every page starts from: who asks, which projects they may read, and one project's snapshot."""

from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from threading import Lock
from typing import Annotated, Any, TypeVar

from anyio import to_thread
from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ValidationError

from pooldash.rendering import templates
from poolservice.api.access import Access, Caller
from poolservice.api.guard import CHART_POLICY
from poolservice.api.lanes import lanes
from poolservice.catalog import Catalog, catalog_of
from poolservice.compare.cache import ComparisonCache
from poolservice.errors import NotFound
from poolservice.recent import Recent
from poolservice.store.reader import Reader
from poolservice.store.records import Project, Series

Value = TypeVar("Value")
Model = TypeVar("Model", bound=BaseModel)


class NoProjects(Exception):
    """The caller may read, but nothing is stored that they could."""


@dataclass(frozen=True)
class Site:
    """What outlives a request."""

    access: Access
    comparisons: ComparisonCache
    listings: Recent[Any] = field(default_factory=lambda: Recent(5))  # A large one takes tens of megabytes.
    summaries: Recent[Any] = field(default_factory=lambda: Recent(200))
    building: Lock = field(default_factory=Lock)


class Visitor:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.site: Site = request.app.state.site
        self.store = self.site.access.store

    @cached_property
    def caller(self) -> Caller:
        return self.site.access.caller(self.request)

    @cached_property
    def projects(self) -> list[str]:
        """The projects that the caller may read, the newest first."""
        caller = self.caller
        with self.store.reader() as reader:
            return [project.name for project in reversed(reader.projects()) if caller.may_read(project)]

    def require_projects(self) -> list[str]:
        if not self.projects:
            raise NoProjects if self.caller.reads_all or self.caller.token else self.caller.refusal()
        return self.projects

    @contextmanager
    def project(self, name: str | None) -> Iterator["Scope"]:
        """Open a project, by default the newest. Inside, use no other connection: the pool could run dry."""
        name = name or self.require_projects()[0]
        if name not in self.projects:
            self.site.access.require_read(self.request, name)
        with self.store.reader() as reader:
            yield Scope(self, reader, catalog_of(reader, name))

    def parse(self, kind: type[Model]) -> Model:
        """Read the query string as another page's address."""
        query = self.request.query_params
        try:
            return kind.model_validate({**query, "only": query.getlist("only")})
        except ValidationError as error:
            raise RequestValidationError(
                [{**e, "loc": ("query", *e["loc"])} for e in error.errors()]
            ) from None

    def render(
        self, template: str, project: Project | None, *, has_chart: bool = False, **context: object
    ) -> HTMLResponse:
        url = self.request.url
        text = templates.get_template(template).render(
            project=project,
            projects=sorted(self.projects),
            person=self.caller,
            here=f"{url.path}?{url.query}".removesuffix("?"),
            has_chart=has_chart,
            **context,
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": CHART_POLICY} if has_chart else None)


Visit = Annotated[Visitor, Depends()]


def heavy(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Give a route that may compute for seconds the threads kept for that, so it holds up no other page."""

    @wraps(route)
    async def in_lane(visit: Visitor, **arguments: object) -> Response:
        work = partial(route, visit, **arguments)
        return await to_thread.run_sync(work, limiter=lanes(visit.request).heavy)

    return in_lane


@dataclass(frozen=True)
class Scope:
    visitor: Visitor
    reader: Reader
    catalog: Catalog

    @property
    def comparisons(self) -> ComparisonCache:
        return self.visitor.site.comparisons

    @property
    def summaries(self) -> Recent[Any]:
        return self.visitor.site.summaries

    def remembered(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """Build something large once, and one at a time, which bounds the memory."""
        site = self.visitor.site
        found: Value | None = site.listings.get(key)
        if found is None:
            with site.building:
                site.listings.put(key, found := site.listings.get(key) or build())
        return found

    def series(self, series_id: int) -> Series:
        with suppress(KeyError):
            found = self.reader.series(self.catalog.project)[series_id]
            if found.machine_id in self.catalog.machines:
                return found
        raise NotFound("id", f"{series_id} is no series of this project")

    def render(self, template: str, *, has_chart: bool = False, **context: object) -> HTMLResponse:
        return self.visitor.render(template, self.catalog.project, has_chart=has_chart, **context)

    def render_part(self, macro: str, *arguments: object) -> HTMLResponse:
        """Return one piece of a page, for its script to put in place."""
        return HTMLResponse(getattr(templates.get_template("parts.html").module, macro)(*arguments))
