"""Overview: for each project its latest verdict, open alerts, machines and trends."""

import math
import time
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from pooldash.addresses import Address
from pooldash.listing import Page
from pooldash.subjects import Subject, latest_commit, subject_of
from pooldash.verdicts import Budget, Entry, entry_of
from pooldash.views import trends
from pooldash.views.compare import CompareAddress, show_comparison
from pooldash.views.kernels import Kernel, commands_of, kernels_of
from pooldash.views.machines import Pulse, pulses
from pooldash.visit import Scope, Visit, heavy
from poolservice.alerts import list_alerts
from poolservice.store.records import Project

router = APIRouter()

_PROJECTS_PER_PAGE = 6
_ALERTS = 3
_KERNELS = 5


class OverviewAddress(Address):
    path = "/"

    wait: int = 0  # 1 works everything out before it answers, for a browser without scripts.


class Summary(NamedTuple):
    project: Project
    entries: list[Entry]
    pulses: list[Pulse]
    trends: list[trends.OpTrend] | None  # None until they have been worked out.
    kernels: list[Kernel]  # What there is to show before a second commit.
    commands: dict[int, str]


@router.get(OverviewAddress.path)
def overview_page(visit: Visit, address: Annotated[OverviewAddress, Query()]) -> Response:
    query = visit.request.query_params
    if "head" in query or "run" in query:  # The first release had its comparisons here.
        return show_comparison(visit, visit.parse(CompareAddress))
    names = [address.project] if address.project else visit.require_projects()
    page = Page.of(names, address.page, _PROJECTS_PER_PAGE)
    budget = Budget(math.inf) if address.wait else Budget()
    summaries = []
    for name in page.rows:
        with visit.project(name) as scope:
            summaries.append(_summary(scope, budget, is_alone=page.total == 1))
    alerts = {
        name: list_alerts(visit.store, name, states=["open"], limit=_ALERTS, cases=0, wait=False)
        for name in page.rows
    }
    project = summaries[0].project if page.total == 1 else None
    return visit.render(
        "overview.html",
        project,
        address=address,
        page=page,
        summaries=summaries,
        alerts=alerts,
        origin=str(visit.request.base_url).rstrip("/"),
    )


def _summary(scope: Scope, budget: Budget, *, is_alone: bool) -> Summary:
    catalog = scope.catalog
    subjects = [Subject(project=catalog.project.name, head=sha) for sha in [latest_commit(catalog)] if sha]
    last_run = next(reversed(catalog.runs.values()), None)
    if last_run and not last_run.counts:
        subjects.append(subject_of(catalog, last_run))
    entries = [entry_of(scope, subject, budget) for subject in subjects]
    windows = trends.windows_of(catalog)
    kernels, commands = [], {}
    if subjects and is_alone and not windows:
        prepared = subjects[-1].prepare(catalog)
        if budget.affords(sum(run.result_count for plan in prepared.plans for run in plan.head_runs)):
            kernels = [k for k in kernels_of(scope, prepared).rows if k.speed.peers][:_KERNELS]
            commands = commands_of(scope, prepared, kernels)
    machines = pulses(scope.reader, catalog, time.time())
    return Summary(catalog.project, entries, machines, _trends(scope, budget), kernels, commands)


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
