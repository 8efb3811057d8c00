"""The endpoints for series and their histories."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from poolservice import browsing
from poolservice.api.needs import Cases, Paging, ReadableProject, Ref, TheStore, WritableProject
from poolservice.api.replies import CSV, TOTAL, Format, csv_stream, errors, json_reply, list_reply
from poolservice.archiving import set_archived
from poolservice.catalog import catalog_of
from poolservice.history import MOST_COMMITS, History, SeriesHistory, histories
from poolservice.history_table import history_columns, history_rows
from poolservice.listings import Changed, SeriesChange, SeriesInfo, SeriesList

router = APIRouter(tags=["series"])
Archived = Annotated[bool, Query(description="Take the archived series, and no others.")]
_POINTS_AT_ONCE = 2000


@router.get("/series", response_model=SeriesList, responses=CSV)
def list_series(
    store: TheStore,
    project: ReadableProject,
    cases: Cases,
    page: Paging,
    format: Format,
    archived: Archived = False,
) -> Response:
    """List series, without their values."""
    found = browsing.list_series(store, project, cases, archived=archived, **vars(page))
    return list_reply(format, found, found.series, found.total, SeriesInfo)


@router.patch("/series", responses=errors(413))
def change_series(
    store: TheStore,
    project: WritableProject,
    cases: Cases,
    change: SeriesChange,
    idle_days: Annotated[
        float | None,
        Query(
            ge=0, allow_inf_nan=False, description="Only series with no result in the latest so many days."
        ),
    ] = None,
) -> Changed:
    """Take the matching series out of lists and alerts, or bring them back."""
    return Changed(changed=len(set_archived(store, project, cases, change.archived, idle_days)))


@router.get("/history", response_model=History, responses=CSV)
def history(
    store: TheStore,
    project: ReadableProject,
    cases: Cases,
    page: Paging,
    format: Format,
    head: Ref = None,
    commits: Annotated[int, Query(ge=1, le=MOST_COMMITS, description="The latest so many.")] = 1000,
    archived: Archived = False,
) -> Response:
    """List series with their value at each measured commit, up to `head` or along the default branch."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        found = cases.series(reader, catalog, archived)
        wanted, total = page.of(found), len(found)
        # A page can have a million points. They are made as fast as the caller reads them.
        step = max(1, _POINTS_AT_ONCE // min(commits, len(catalog.by_commit) or 1))
        first = histories(reader, catalog, wanted[:step], head, commits)

    def later() -> Iterator[list[SeriesHistory]]:
        for start in range(step, len(wanted), step):
            with store.reader() as reader:
                batch = histories(reader, catalog, wanted[start : start + step], head, commits)
            yield batch

    if format == "csv":
        columns = history_columns(axis for series in wanted for axis in series.params)
        return csv_stream(columns, map(history_rows, chain([first], later())), total)
    start = History(project=project, total=total, series=first)
    reply = (
        json_reply(start)
        if len(wanted) <= step
        else StreamingResponse(_continued(start, later()), media_type="application/json")
    )
    reply.headers[TOTAL] = str(total)
    return reply


def _continued(start: History, batches: Iterator[Sequence[SeriesHistory]]) -> Iterator[str]:
    """Write a history with more series at the end of its last field."""
    yield start.model_dump_json().removesuffix("]}")
    for batch in batches:
        yield "".join(f",{series.model_dump_json()}" for series in batch)
    yield "]}"
