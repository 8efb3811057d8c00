"""What a route can ask for, by annotating a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request

from poolservice.api.access import Access, Caller
from poolservice.compare.cache import ComparisonCache
from poolservice.fields import Name
from poolservice.store import Store

Item = TypeVar("Item")
REF = "A SHA, at least its first 4 digits, or a branch."


# Dependencies that never wait are async, which spares them a thread.
async def _access(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


TheAccess = Annotated[Access, Depends(_access)]


async def _store(access: TheAccess) -> Store:
    return access.store


async def _comparisons(request: Request) -> ComparisonCache:
    comparisons: ComparisonCache = request.app.state.comparisons
    return comparisons


def _readable_project(request: Request, access: TheAccess, project: Annotated[Name, Query()]) -> str:
    access.require_read(request, project)
    return project


def _writer(request: Request, access: TheAccess) -> Caller:
    return access.writer(request)


Writer = Annotated[Caller, Depends(_writer)]


async def _writable_project(writer: Writer, project: Annotated[Name, Query()]) -> str:
    writer.require_write(project)
    return project


@dataclass(frozen=True)
class Page:
    limit: int
    offset: int

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.offset : self.offset + self.limit]


async def _page(
    limit: Annotated[int, Query(ge=0, le=1000, description="Items on a page.")] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31, description="Items to skip.")] = 0,
) -> Page:
    return Page(limit, offset)


TheStore = Annotated[Store, Depends(_store)]
Comparisons = Annotated[ComparisonCache, Depends(_comparisons)]
ReadableProject = Annotated[str, Depends(_readable_project)]
WritableProject = Annotated[str, Depends(_writable_project)]
Paging = Annotated[Page, Depends(_page)]
