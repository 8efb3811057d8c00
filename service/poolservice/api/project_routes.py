"""The endpoints for projects, and for their machines and commits."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from poolservice import browsing
from poolservice.api.needs import Machines, Paging, ReadableProject, Ref, TheAccess, TheCaller, TheStore
from poolservice.api.replies import CSV, Format, list_reply
from poolservice.listings import (
    CommitInfo,
    CommitList,
    MachineInfo,
    MachineList,
    ProjectInfo,
    ProjectList,
    TokenInfo,
)

router = APIRouter(tags=["projects"])


@router.get("/token")
def describe_token(request: Request, access: TheAccess) -> TokenInfo:
    """Say what the caller's token allows."""
    return TokenInfo(**access.bearer(request)._asdict())


@router.get("/projects", response_model=ProjectList, responses=CSV)
def list_projects(store: TheStore, caller: TheCaller, page: Paging, format: Format) -> Response:
    """List the projects that the caller may read."""
    with store.reader() as reader:
        readable = sorted(filter(caller.may_read, reader.projects()), key=lambda project: project.name)
    if not (readable or caller.reads_all or caller.token):
        raise caller.refusal()
    found = ProjectList(total=len(readable), projects=[ProjectInfo(**p._asdict()) for p in page.of(readable)])
    return list_reply(format, found, found.projects, found.total, ProjectInfo)


@router.get("/machines", response_model=MachineList, responses=CSV)
def list_machines(store: TheStore, project: ReadableProject, page: Paging, format: Format) -> Response:
    """List a project's machines."""
    found = browsing.list_machines(store, project, **vars(page))
    return list_reply(format, found, found.machines, found.total, MachineInfo)


@router.get("/commits", response_model=CommitList, responses=CSV)
def list_commits(
    store: TheStore,
    project: ReadableProject,
    machines: Machines,
    page: Paging,
    format: Format,
    head: Ref = None,
    unmeasured: Annotated[bool, Query(description="Also list the commits that have no run.")] = False,
) -> Response:
    """List the measured commits back from `head`, or along the default branch."""
    found = browsing.list_commits(store, project, machines, head=head, unmeasured=unmeasured, **vars(page))
    return list_reply(format, found, found.commits, found.total, CommitInfo)
