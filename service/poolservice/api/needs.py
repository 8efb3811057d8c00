"""What a route can ask for, by annotating a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

from anyio import to_thread
from fastapi import Depends, Query, Request

from poolservice import limits
from poolservice.api.access import Access, Caller
from poolservice.api.lanes import lanes
from poolservice.browsing import Selection
from poolservice.compare.cache import ComparisonCache
from poolservice.fields import Name
from poolservice.store import Store
from poolservice.store.series_index import parse_params

Item = TypeVar("Item")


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


async def _writer(request: Request, access: TheAccess) -> Caller:
    return await to_thread.run_sync(access.writer, request, limiter=lanes(request).quick)


def _caller(request: Request, access: TheAccess) -> Caller:
    return access.caller(request)


TheCaller = Annotated[Caller, Depends(_caller)]
Writer = Annotated[Caller, Depends(_writer)]


async def _writable_project(request: Request, writer: Writer, project: Annotated[Name, Query()]) -> str:
    await to_thread.run_sync(writer.require_write, project, limiter=lanes(request).quick)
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


async def _machines(machine: Name | None = None, device: Name | None = None) -> Selection:
    return Selection(machine=machine, device=device)


Machines = Annotated[Selection, Depends(_machines)]


async def _cases(
    machines: Machines,
    name: Name | None = None,
    impl: Name | None = None,
    param: Annotated[
        list[str] | None,
        Query(max_length=limits.ENTRIES_PER_MAP, description="`AXIS=VALUE`; may be repeated."),
    ] = None,
) -> Selection:
    parse_params(param or ())
    return replace(machines, name=name, impl=impl, param=param or ())


Cases = Annotated[Selection, Depends(_cases)]
Ref = Annotated[Name | None, Query(description="A SHA, at least its first 4 digits, or a branch.")]
TheStore = Annotated[Store, Depends(_store)]
Comparisons = Annotated[ComparisonCache, Depends(_comparisons)]
ReadableProject = Annotated[str, Depends(_readable_project)]
WritableProject = Annotated[str, Depends(_writable_project)]
Paging = Annotated[Page, Depends(_page)]
