"""Adds imported runs to a store, without what it holds already."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from statistics import median

import numpy as np

from poolservice import limits
from poolservice.catalog import catalog_of
from poolservice.errors import Conflict, NotFound
from poolservice.importers.building import format_of
from poolservice.run_format import Ancestor, Result, Run, case_key, param_text
from poolservice.store import Store

# These files get added to, or copy from a store, so they may repeat some results of an earlier import.
_GROW_IN_PLACE = ("asv", "csv", "poolbench-csv")
_BATCH_BYTES = limits.BODY_BYTES // 16  # Small enough to be stored well within a request's time.


def add_imported(store: Store, runs: Iterable[Run]) -> int:
    """Store each run whole, and return how many were new."""
    before: dict[str, _Stored] = {}
    ancestry: dict[str, list[Ancestor]] = defaultdict(list)
    created = 0
    for run in runs:
        if format_of(run) is None:
            created += store.add_run(run)
            continue
        if run.project not in before:
            before[run.project] = _Stored(store, run.project)
        if results := before[run.project].news_in(run):
            # The id stands for the results, so only what git or the options added can differ.
            with suppress(Conflict):
                created += store.add_run(_dated(run).model_copy(update={"results": results}))
        elif run.commit and run.commit.parents:
            ancestry[run.project] += [run.commit, *run.ancestors]  # The first import may have lacked git.
    for project, commits in ancestry.items():
        store.add_ancestry(project, commits)
    return created


def batches(runs: Iterable[Run]) -> Iterator[bytes]:
    """Yield the runs as JSON lines, in bodies that `POST /api/v1/imports` takes."""
    body = bytearray()
    for run in runs:
        line = run.to_json().encode() + b"\n"
        if body and len(body) + len(line) > _BATCH_BYTES:
            yield bytes(body)
            body.clear()
        body += line
    if body:
        yield bytes(body)


def _dated(run: Run) -> Run:
    """With neither parents nor a date, only the order of arrival can give a commit its place."""
    if run.commit is None or run.commit.parents or run.commit.time or format_of(run) == "poolbench-csv":
        return run
    return run.model_copy(update={"commit": run.commit.model_copy(update={"time": datetime.now(UTC)})})


class _Stored:
    """A project's runs as they were before this import."""

    def __init__(self, store: Store, project: str) -> None:
        self._store = store
        self._ids: set[str] = set()
        self._by_origin: dict[Hashable, list[int]] = defaultdict(list)
        with suppress(NotFound), store.reader() as reader:
            catalog = catalog_of(reader, project)
            for run in (*catalog.runs.values(), *catalog.withdrawn.values()):
                machine = catalog.machines[run.machine_id]
                self._ids.add(run.name)
                self._by_origin[run.sha, run.dirty, machine.name, machine.device].append(run.id)

    def news_in(self, run: Run) -> list[Result]:
        if run.id in self._ids:
            return []
        format = format_of(run)
        earlier = self._by_origin.get(
            (run.commit and run.commit.sha, run.dirty, run.machine.name, run.machine.device)
        )
        if format not in _GROW_IN_PLACE or not earlier:
            return run.results
        with self._store.reader() as reader:
            known = {
                _gist(result, format) for run_id in earlier for result in reader.results(run_id).values()
            }
        return [result for result in run.results if _gist(result, format) not in known]


def _gist(result: Result, format: str | None) -> Hashable:
    case: Hashable = case_key(result.name, result.params)
    if format == "asv":  # The names of its axes come from benchmarks.json, which changes.
        case = (
            result.name,
            *(param_text(value) for axis, value in result.params.items() if axis != "version"),
        )
    # Medians, because the store may have thinned the samples since.
    medians = (np.float32(median(np.array(process, np.float32).tolist())) for process in result.samples)
    return case, result.impl, result.better, result.status, *medians
