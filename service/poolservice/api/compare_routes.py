"""The endpoints for comparisons, and for the status of a branch."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from poolservice.api.alert_routes import ScannedProject
from poolservice.api.lanes import lanes
from poolservice.api.needs import Cases, Comparisons, ReadableProject, Ref, TheStore
from poolservice.api.replies import CSV, Format, list_reply
from poolservice.browsing import Selection
from poolservice.catalog import catalog_of
from poolservice.compare import stored
from poolservice.comparison import Case, Comparison, Verdict
from poolservice.fields import Name
from poolservice.run_format import param_text
from poolservice.status import branch_status
from poolservice.status_format import BranchStatus

router = APIRouter(tags=["comparisons"])
BaseMachine = Annotated[Name | None, Query(description="Take the base from this other machine.")]


@router.get("/compare", response_model=Comparison, responses=CSV)
async def compare(
    request: Request,
    store: TheStore,
    comparisons: Comparisons,
    project: ReadableProject,
    cases: Cases,
    format: Format,
    head: Ref = None,
    base: Ref = None,
    run: Annotated[Name | None, Query(description="One run's id, in place of `head`.")] = None,
    group: Annotated[Name | None, Query(description="The shards of one job, in place of `head`.")] = None,
    base_machine: BaseMachine = None,
    base_device: BaseMachine = None,
    verdict: Annotated[list[Verdict] | None, Query(description="May be repeated.")] = None,
    limit: Annotated[int | None, Query(ge=0, description="Return only the worst cases.")] = None,
    offset: Annotated[int, Query(ge=0, description="Cases to skip.")] = 0,
) -> Response:
    """Compare a commit, a run or a group with its baseline. Filters on cases leave the summary whole."""

    def answer() -> Response:
        with store.reader() as reader:
            catalog = catalog_of(reader, project)
            prepared = stored.prepare(
                catalog,
                head=head,
                base=base,
                run=run,
                group=group,
                machine=cases.machine,
                device=cases.device,
                base_machine=base_machine,
                base_device=base_device,
            )
            whole = comparisons.comparison(reader, catalog, *prepared)
        subjects, peers = (_matching(found, cases, verdict) for found in (whole.cases, whole.peers))
        shown = whole.model_copy(update={"cases": subjects[offset:][:limit], "peers": peers[offset:][:limit]})
        return list_reply(format, shown, shown.cases, len(subjects), Case)

    return await to_thread.run_sync(answer, limiter=lanes(request).heavy)


@router.get("/status")
async def status(
    request: Request,
    store: TheStore,
    project: ScannedProject,
    branch: Annotated[Name | None, Query(description="Default: the project's default branch.")] = None,
) -> BranchStatus:
    """Say what stands against a branch, machine by machine."""
    return await to_thread.run_sync(branch_status, store, project, branch, limiter=lanes(request).heavy)


def _matching(cases: list[Case], selection: Selection, verdicts: list[Verdict] | None) -> list[Case]:
    if verdicts:
        cases = [case for case in cases if case.verdict in verdicts]
    if selection.name or selection.impl:
        cases = [c for c in cases if selection.name in (None, c.name) and selection.impl in (None, c.impl)]
    if wanted := set(selection.param):
        cases = [c for c in cases if wanted <= {f"{axis}={param_text(v)}" for axis, v in c.params.items()}]
    return cases
