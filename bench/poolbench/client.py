"""A poolbench server from Python. docs/client.md describes it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json

from poolbench.connection import Connection
from poolservice import listings
from poolservice.alert_format import AlertCase, AlertList, State
from poolservice.comparison import Case, Comparison, Verdict
from poolservice.history import History
from poolservice.history_table import history_columns, history_rows
from poolservice.result_pages import ROWS_PER_PAGE, all_pages, result_columns
from poolservice.run_format import Run, param_text
from poolservice.tabular import PARAM_PREFIX, Row, columns_of, flatten

if TYPE_CHECKING:
    from pandas import DataFrame

Page = TypeVar("Page", bound=BaseModel)
_ITEMS_PER_PAGE = 1000
_SERIES_PER_HISTORY = 100
_OF_ALERT = ("id", "state", "kind", "cause", "confirmed", "headline", "created", "note")


class MachineFilter(TypedDict, total=False):
    machine: str
    device: str


class SeriesFilter(MachineFilter, total=False):
    name: str
    impl: str
    params: Mapping[str, Any]


class RunFilter(MachineFilter, total=False):
    commit: str
    branch: str
    group: str


class ResultFilter(SeriesFilter, RunFilter, total=False):
    run: str


class CompareQuery(SeriesFilter, total=False):
    base: str
    run: str
    group: str
    base_machine: str
    base_device: str
    verdict: Verdict | list[Verdict]


class Client:
    """Every list comes whole, as a DataFrame. A failure raises a `poolservice.errors.ServiceError`."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout_s: float = 120) -> None:
        """The defaults are POOLBENCH_SERVER and POOLBENCH_TOKEN."""
        url = url or os.environ.get("POOLBENCH_SERVER") or "http://127.0.0.1:8000"
        self._server = Connection(url, token, timeout_s=timeout_s)

    def projects(self) -> "DataFrame":
        return self._list(listings.ProjectList, listings.ProjectInfo, "projects")

    def machines(self, project: str) -> "DataFrame":
        return self._list(listings.MachineList, listings.MachineInfo, "machines", project=project)

    def commits(
        self,
        project: str,
        head: str | None = None,
        *,
        unmeasured: bool = False,
        **only: Unpack[MachineFilter],
    ) -> "DataFrame":
        query = _query(project, only, head=head, unmeasured=unmeasured)
        return self._list(listings.CommitList, listings.CommitInfo, "commits", **query)

    def runs(self, project: str, *, withdrawn: bool = False, **only: Unpack[RunFilter]) -> "DataFrame":
        query = _query(project, only, withdrawn=withdrawn)
        return self._list(listings.RunList, listings.RunInfo, "runs", **query)

    def series(self, project: str, *, archived: bool = False, **only: Unpack[SeriesFilter]) -> "DataFrame":
        query = _query(project, only, archived=archived)
        return self._list(listings.SeriesList, listings.SeriesInfo, "series", **query)

    def history(
        self,
        project: str,
        head: str | None = None,
        *,
        commits: int = 1000,
        archived: bool = False,
        **only: Unpack[SeriesFilter],
    ) -> "DataFrame":
        """Return a row for each series at each measured commit, oldest first."""
        query = _query(project, only, head=head, commits=commits, archived=archived)
        pages = self._pages(History, "history", _SERIES_PER_HISTORY, query)
        return _frame((row for page in pages for row in history_rows(page.series)), history_columns(()))

    def results(self, project: str, **only: Unpack[ResultFilter]) -> "DataFrame":
        """Return a row for each stored result, with its samples."""

        def read_page(cursor: str | None) -> listings.ResultPage:
            query = _query(project, only, cursor=cursor, limit=ROWS_PER_PAGE)
            return self._server.get(listings.ResultPage, "results", **query)

        first = read_page(None)
        rows = (flatten(row) for page in all_pages(first, read_page) for row in page)
        return _frame(rows, result_columns(first.axes))

    def comparison(self, project: str, head: str | None = None, **query: Unpack[CompareQuery]) -> Comparison:
        return self._server.get(Comparison, "compare", **_query(project, query, head=head))

    def compare(self, project: str, head: str | None = None, **query: Unpack[CompareQuery]) -> "DataFrame":
        """Return a row for each case, worst first. `attrs` has the outcome, the headline and the summary."""
        comparison = self.comparison(project, head, **query)
        frame = _frame((flatten(case.model_dump()) for case in comparison.cases), _fields(Case))
        frame.attrs.update(comparison.model_dump(mode="json", include={"outcome", "headline", "summary"}))
        return frame

    def alerts(self, project: str, *, state: State | list[State] | None = None) -> "DataFrame":
        """Return a row for each series of each alert, the newest commit first."""
        pages = self._pages(AlertList, "alerts", _SERIES_PER_HISTORY, {"project": project, "state": state})
        alerts = {alert.id: alert for page in pages for alert in page.alerts}
        rows = (
            flatten({"alert": alert.model_dump(include=set(_OF_ALERT)), **case.model_dump()})
            for alert in alerts.values()
            for case in alert.cases
        )
        return _frame(rows, [*(f"alert.{field}" for field in _OF_ALERT), *_fields(AlertCase)])

    def run(self, project: str, run_id: str) -> Run:
        return self._server.get(Run, _run_path(run_id), project=project)

    def upload(self, run: Run | Mapping[str, Any]) -> bool:
        """Store a run. Return False if it was there already."""
        document = run.to_json() if isinstance(run, Run) else _plain_json(run)
        return self._server.send(listings.Receipt, "POST", "runs", document).created

    def withdraw(self, project: str, run_id: str) -> None:
        self._set_withdrawn(project, run_id, True)

    def reinstate(self, project: str, run_id: str) -> None:
        self._set_withdrawn(project, run_id, False)

    def delete(self, project: str, run_id: str) -> None:
        """Withdraw a run and erase its results, for good."""
        self._server.send(listings.RunInfo, "DELETE", _run_path(run_id), project=project)

    def archive(self, project: str, *, idle_days: float | None = None, **only: Unpack[SeriesFilter]) -> int:
        """Take series out of lists and alerts. Return how many."""
        return self._set_archived(True, _query(project, only, idle_days=idle_days))

    def unarchive(self, project: str, **only: Unpack[SeriesFilter]) -> int:
        return self._set_archived(False, _query(project, only))

    def _set_withdrawn(self, project: str, run_id: str, withdrawn: bool) -> None:
        change = listings.RunChange(withdrawn=withdrawn)
        self._server.send(listings.RunInfo, "PATCH", _run_path(run_id), change, project=project)

    def _set_archived(self, archived: bool, query: Mapping[str, Any]) -> int:
        change = listings.SeriesChange(archived=archived)
        return self._server.send(listings.Changed, "PATCH", "series", change, **query).changed

    def _pages(self, kind: type[Page], path: str, size: int, query: Mapping[str, Any]) -> Iterator[Page]:
        offset, total = 0, 1
        while offset < total:
            page = self._server.get(kind, path, limit=size, offset=offset, **query)
            yield page
            offset, total = offset + size, vars(page)["total"]

    def _list(self, kind: type[BaseModel], item: type[BaseModel], path: str, **query: Any) -> "DataFrame":
        pages = self._pages(kind, path, _ITEMS_PER_PAGE, query)
        # An upload between two pages pushes an item from one onto the next.
        items = {found.model_dump_json(): found for page in pages for found in getattr(page, path)}
        return _frame((flatten(found.model_dump()) for found in items.values()), _fields(item))

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _query(project: str, filters: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    query = {"project": project, **filters, **more}
    params = json.loads(_plain_json(dict(query.pop("params", {}))))
    query["param"] = [f"{axis}={param_text(value)}" for axis, value in params.items()]
    return query


def _plain_json(value: Any) -> bytes:
    """What comes out of a DataFrame holds NumPy's numbers and arrays."""
    return to_json(value, fallback=lambda array: array.tolist())


def _run_path(run_id: str) -> str:
    # Bare dots would be read as steps of the path.
    return f"runs/{quote(run_id, safe='').replace('.', '%2E')}"


def _fields(model: type[BaseModel]) -> list[str]:
    return [field for field in model.model_fields if field != "params"]


def _frame(flat_rows: Iterable[Row], columns_if_empty: Sequence[str]) -> "DataFrame":
    import pandas as pd

    rows = list(flat_rows)
    columns = sorted(columns_of(rows) or columns_if_empty, key=lambda name: name.startswith(PARAM_PREFIX))
    frame = pd.DataFrame(rows, columns=columns)
    for column in frame.columns:
        first = frame[column].first_valid_index()
        if first is not None and isinstance(frame[column][first], datetime):
            frame[column] = pd.to_datetime(frame[column], utc=True)  # pydantic has a UTC of its own.
    return frame
