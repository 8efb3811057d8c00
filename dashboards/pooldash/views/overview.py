"""Overview: what needs attention, and for each project its status, alerts, machines and trends."""

import math
from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

from anyio import to_thread
from fastapi import APIRouter, Query, Response

from pooldash import statuses
from pooldash.addresses import Address
from pooldash.listing import Page
from pooldash.subjects import Subject, subject_of
from pooldash.verdicts import Budget, Entry, entry_of
from pooldash.views import trends
from pooldash.views.compare import CompareAddress, show_comparison
from pooldash.views.kernels import Kernel, commands_of, kernels_of
from pooldash.visit import Scope, Visit, Visitor, heavy
from poolservice.alerts import list_alerts
from poolservice.api.lanes import lanes
from poolservice.status.branch import STATES
from poolservice.status_format import BranchStatus
from poolservice.store.records import Project

router = APIRouter()

_PROJECTS_PER_PAGE = 6
_KERNELS = 5
_CALM = 4  # The least urgency that needs no attention.


class OverviewAddress(Address):
    path = "/"

    wait: int = 0  # 1 works everything out before it answers, for a browser without scripts.


class Summary(NamedTuple):
    project: Project
    status: BranchStatus | None  # None until it has been worked out.
    viewing: Entry | None  # The latest run, if it counts for no commit.
    trends: list[trends.OpTrend] | None  # None until they have been worked out.
    kernels: list[Kernel]  # What there is to show before a second commit.
    kernels_subject: Subject | None
    commands: dict[int, str]


@router.get(OverviewAddress.path)
async def overview_page(visit: Visit, address: Annotated[OverviewAddress, Query()]) -> Response:
    query = visit.request.query_params
    if "head" in query or "run" in query:  # The first release had its comparisons here.
        return await to_thread.run_sync(show_comparison, visit, visit.parse(CompareAddress))
    return await _overview(visit, address, "overview.html")


@router.get("/parts/overview")
async def overview_part(visit: Visit, address: Annotated[OverviewAddress, Query()]) -> Response:
    return await _overview(visit, address.but(wait=1), "overview_body.html")


async def _overview(visit: Visitor, address: OverviewAddress, template: str) -> Response:
    names = [address.project] if address.project else await to_thread.run_sync(visit.require_projects)
    # This also refuses a project that the caller may not read.
    quick = await to_thread.run_sync(statuses.quick_ones, visit, names)
    due = names if address.wait else quick
    await statuses.scan(visit, due)
    lane = lanes(visit.request).heavy if address.wait else None
    return await to_thread.run_sync(_render, visit, address, template, names, due, limiter=lane)


def _render(
    visit: Visitor, address: OverviewAddress, template: str, names: Sequence[str], due: Collection[str]
) -> Response:
    found = {name: statuses.status_of(visit, name, may_compute=name in due) for name in names}
    names = sorted(names, key=lambda name: (_urgency(found[name]), name))
    page = Page.of(names, address.page, _PROJECTS_PER_PAGE)
    budget = Budget(math.inf) if address.wait else Budget()
    summaries = []
    for name in page.rows:
        with visit.project(name) as scope:
            summaries.append(_summary(scope, found[name], budget, is_alone=page.total == 1))
    return visit.render(
        template,
        summaries[0].project if page.total == 1 else None,
        address=address.but(wait=0),
        page=page,
        summaries=summaries,
        urgent=[status for name in names if (status := found[name]) and _urgency(status) < _CALM],
        unsettled=sum(status is None or statuses.is_pending(status) for status in found.values()),
        has_waited=address.wait,
        watched={
            name: list_alerts(visit.store, name, limit=0, wait=False).series.watched for name in page.rows
        },
        origin=str(visit.request.base_url).rstrip("/"),
    )


def _urgency(status: BranchStatus | None) -> int:
    """The lowest comes first: bad news, a silent machine, a doubt, what is not known yet, and the rest."""
    if status is None:
        return _CALM
    if status.summary:
        return STATES.index(status.state)
    if any(machine.silent for machine in status.machines):
        return 2
    return {"undecided": 3, "clean": _CALM + 1}.get(status.state, _CALM + 2)


def _summary(scope: Scope, status: BranchStatus | None, budget: Budget, *, is_alone: bool) -> Summary:
    catalog = scope.catalog
    last_run = next(reversed(catalog.runs.values()), None)
    viewing = (
        entry_of(scope, subject_of(catalog, last_run), budget) if last_run and not last_run.counts else None
    )
    kernels, subject, commands = [], None, {}
    if last_run and is_alone and not trends.windows_of(catalog):
        subject = Subject().but(**Subject().or_latest(catalog, beside_torch=True))
        prepared = subject.prepare(catalog)
        if budget.affords(sum(run.result_count for plan in prepared.plans for run in plan.head_runs)):
            kernels = [k for k in kernels_of(scope, prepared).rows if k.speed.peers][:_KERNELS]
            commands = commands_of(scope, prepared, kernels)
    return Summary(catalog.project, status, viewing, _trends(scope, budget), kernels, subject, commands)


def _trends(scope: Scope, budget: Budget) -> list[trends.OpTrend] | None:
    windows = trends.windows_of(scope.catalog)
    key = trends.key_of(scope.catalog, windows)
    found: list[trends.OpTrend] | None = scope.summaries.get(key) if windows else []
    if found is None and budget.affords(trends.cost_of(windows)):
        scope.summaries.put(key, found := trends.op_trends(scope, windows))
    return found


@router.get("/parts/trends")
@heavy
def trends_part(visit: Visit, address: Annotated[Address, Query()]) -> Response:
    with visit.project(address.project) as scope:
        return scope.render_part("op_trends", scope.catalog.project, _trends(scope, Budget(math.inf)))
