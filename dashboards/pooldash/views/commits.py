"""Commits: each with its verdict. Runs of dirty trees and sharded jobs are listed beside them."""

import math
from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from pooldash.addresses import Address
from pooldash.listing import Page
from pooldash.subjects import Subject, subject_of
from pooldash.verdicts import Budget, entry_of
from pooldash.visit import Scope, Visit, heavy
from poolservice.fields import Name, Sha
from poolservice.store.records import StoredRun

router = APIRouter()

COMMITS_PER_PAGE = 30


class CommitsAddress(Address):
    path = "/commits"

    branch: Name | None = None
    show: Literal["commits", "runs"] = "commits"
    # The picks, which stay from page to page.
    base: Sha | None = None
    head: Sha | None = None


@router.get(CommitsAddress.path)
def commits_page(visit: Visit, address: Annotated[CommitsAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        catalog = scope.catalog
        address = address.but(project=catalog.project.name)
        if address.show == "runs" or not catalog.by_commit:
            return _runs_page(scope, address.but(show="runs"))
        shas = (
            catalog.line(address.branch) if address.branch else catalog.graph.newest_first(catalog.by_commit)
        )
        shas = [sha for sha in shas if sha in catalog.by_commit]
        page = Page.of(shas, address.page, COMMITS_PER_PAGE)
        head = address.head or next(iter(shas), None)
        elsewhere = [sha for sha in shas if sha in (address.base, head) and sha not in page.rows]
        budget = Budget()
        entries = [
            entry_of(scope, Subject(project=address.project, head=sha), budget)
            for sha in (*elsewhere, *page.rows)
        ]
        return scope.render(
            "commits.html",
            address=address,
            page=page,
            entries=entries,
            head=head,
            branches=catalog.branches,
            default_branch=catalog.default_branch,
        )


def _runs_page(scope: Scope, address: CommitsAddress) -> Response:
    runs = scope.catalog.runs.values()
    shards = Counter((run.shard_group, run.sha) for run in runs if run.shard_group)
    jobs: dict[tuple[str | None, ...], StoredRun] = {}
    for run in reversed(runs):
        jobs.setdefault((run.shard_group, None if run.shard_group else run.name), run)
    page = Page.of(list(jobs.values()), address.page, COMMITS_PER_PAGE)
    budget = Budget()
    rows = [
        (
            run,
            entry_of(scope, subject_of(scope.catalog, run), budget),
            shards[run.shard_group or "", run.sha],
            datetime.fromtimestamp(run.received, UTC),
        )
        for run in page.rows
    ]
    return scope.render(
        "runs.html",
        address=address,
        page=page,
        rows=rows,
        machines=list(scope.catalog.machines.values()),
        has_commits=bool(scope.catalog.by_commit),
    )


@router.get("/parts/verdict")
@heavy
def verdict_part(visit: Visit, address: Annotated[Subject, Query()]) -> Response:
    with visit.project(address.project) as scope:
        entry = entry_of(scope, address.but(**address.or_latest(scope.catalog)), Budget(math.inf))
        return scope.render_part("verdict_counts", entry)
