"""Every stored result, a page at a time, so that neither memory nor a transaction grows with the project."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, cast

from poolservice.browsing import Selection
from poolservice.catalog import Catalog, catalog_of
from poolservice.errors import InvalidInput
from poolservice.listings import AxisType, ResultPage, ResultRow
from poolservice.store import Store
from poolservice.store.packing import SampleTable, medians_of_stretches
from poolservice.store.records import Series, StoredRun
from poolservice.store.result_rows import readable_samples, rows_after, shortest
from poolservice.store.series_index import SeriesIndex
from poolservice.tabular import PARAM_PREFIX

ROWS_PER_PAGE = 5000
CURSOR_PATTERN = r"^[0-9]{1,9}-[0-9]{1,9}-[0-9]{1,9}$"
_SAMPLE_BYTES_PER_PAGE = 2**20
_MOST_AXES = 1000


def read_results(
    store: Store, project: str, selection: Selection, cursor: str | None = None, limit: int = ROWS_PER_PAGE
) -> ResultPage:
    """Runs that arrive after the first page are left out of all pages. So are withdrawn ones."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        if selection.run:
            catalog.run(selection.run)
        newest = catalog.last_run.id if catalog.last_run else 0
        newest, run_id, series_id = map(int, cursor.split("-")) if cursor else (newest, 0, 0)
        sides = sorted(selection.runs(catalog, [*catalog.runs.values(), *catalog.base_sides.values()]))
        series = selection.series(reader, catalog) if selection.names_cases or not cursor else []
        series_ids = [found.id for found in series] if selection.names_cases else None
        machine_ids = {found.machine_id for found in series} if selection.names_cases else catalog.machines
        runs = {run.id: run for run in sides if run.id <= newest and run.machine_id in machine_ids}
        taken: list[Any] = []
        sample_bytes, has_more = 0, False
        with closing(rows_after(reader, list(runs.values()), series_ids, run_id, series_id)) as rows:
            for row in rows:
                if has_more := len(taken) == limit or sample_bytes > _SAMPLE_BYTES_PER_PAGE:
                    break
                taken.append(row)
                run_id, series_id, packed = row[:3]
                sample_bytes += len(packed)
        index = reader.series(catalog.project)
    return ResultPage.model_construct(
        results=_result_rows(catalog, index, runs, taken),
        axes={} if cursor else _axes(series),
        next=f"{newest}-{run_id}-{series_id}" if has_more else None,
    )


def all_pages(first: ResultPage, read_page: Callable[[str], ResultPage]) -> Iterator[list[ResultRow]]:
    page = first
    yield page.results
    while page.next:
        page = read_page(page.next)
        yield page.results


def result_columns(axes: Iterable[str]) -> list[str]:
    own = [field for field in ResultRow.__annotations__ if field != "params"]
    return [*own, *(PARAM_PREFIX + axis for axis in axes)]


def _result_rows(
    catalog: Catalog, index: SeriesIndex, runs: dict[int, StoredRun], taken: list[Any]
) -> list[ResultRow]:
    table = SampleTable.unpacked([row[2] for row in taken])
    values = shortest(medians_of_stretches(table.medians(), table.counts)).tolist()
    origins = {run_id: _origin(catalog, runs[run_id]) for run_id in {row[0] for row in taken}}
    rows = []
    for row, value, samples in zip(taken, values, readable_samples(table), strict=True):
        run_id, series_id, _, role, status, bytes_moved, peak_memory_bytes, error = row
        series = index[series_id]
        own = {
            "name": series.name,
            "impl": series.impl,
            "params": series.params,
            "unit": series.unit,
            "better": series.better,
            "role": role,
            "status": status,
            "value": None if math.isnan(value) else value,
            "samples": samples,
            "bytes_moved": bytes_moved,
            "peak_memory_bytes": peak_memory_bytes,
            "error": error,
        }
        rows.append(origins[run_id] | own)
    return cast(list[ResultRow], rows)


def _origin(catalog: Catalog, run: StoredRun) -> dict[str, Any]:
    machine = catalog.machines[run.machine_id]
    return {
        "project": catalog.project.name,
        "run": run.name,
        "side": run.side,
        "group": run.shard_group,
        "sha": run.sha,
        "parents": " ".join(catalog.graph[run.sha or ""].parents) or None,
        "branch": run.branch,
        "commit_time": catalog.revision(run.sha, run).time,
        "dirty": run.dirty,
        "environment": run.environment,
        "machine": machine.name,
        "device": machine.device,
    }


def _axes(found: Iterable[Series]) -> dict[str, AxisType]:
    types: dict[str, set[type]] = defaultdict(set)
    for series in found:
        for axis, value in series.params.items():
            types[axis].add(str if isinstance(value, int | float) and abs(value) > 2**53 else type(value))
    if len(types) > _MOST_AXES:
        raise InvalidInput("name", f"these series have over {_MOST_AXES:,} parameters in all; select fewer")
    return {
        axis: "integer" if seen == {int} else "number" if seen <= {int, float} else "text"
        for axis, seen in types.items()
    }
