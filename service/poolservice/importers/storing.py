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
from poolservice.importers.building import ImportedRun, content_of, format_of, is_same_commit
from poolservice.importers.formats.asv import VERSION_AXES, at_version, without_version
from poolservice.run_format import Ancestor, Result, Run, case_key, param_text
from poolservice.store import Store, upkeep
from poolservice.store.records import StoredRun

# These files get added to, or copy from a store, so they may repeat some results of an earlier import.
_GROW_IN_PLACE = ("asv", "csv", "poolbench-csv")
_SHORT_DIGITS = 7  # Fewer may well start another commit too.
_BATCH_BYTES = limits.BODY_BYTES // 16  # Small enough to be stored well within a request's time.


def add_imported(store: Store, runs: Iterable[ImportedRun]) -> int:
    """Store each run whole, and return how many were new. One that was deleted is new again."""
    before: dict[str, _Stored] = {}
    created = 0
    for imported in runs:
        if imported.project not in before:
            before[imported.project] = _Stored(store, imported.project)
        stored = before[imported.project]
        run = stored.with_version_axes(imported)
        if format_of(run) is None:
            stored.make_room_for(run)
            created += store.add_run(run)
            continue
        run = stored.with_longest_shas(run)
        if results := stored.news_in(run):
            stored.make_room_for(run)
            # The id stands for the results, so only what git or the options added can differ.
            with suppress(Conflict):
                created += store.add_run(_dated(run).model_copy(update={"results": results}))
        else:
            stored.learn_from(run)
    for stored in before.values():
        stored.save_lessons()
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
    """A project's runs as they were before this import, and what the import adds to their commits."""

    def __init__(self, store: Store, project: str) -> None:
        self._store, self._project = store, project
        self._shas: dict[str, list[str]] = defaultdict(list)  # By their first digits.
        self._by_origin: dict[Hashable, list[StoredRun]] = defaultdict(list)
        self._ancestry: list[Ancestor] = []
        self._longer: dict[str, str] = {}
        self._branches: dict[int, str] = {}
        self._newest_repeated: Run | None = None
        self._deleted: set[str] = set()
        self._deleted_shas: set[str | None] = set()
        self._plain_versions: dict[str, str] = {}
        with suppress(NotFound), store.reader() as reader:
            catalog = catalog_of(reader, project)
            nodes = catalog.graph.nodes
            for sha in {*nodes, *(parent for node in nodes.values() for parent in node.parents)}:
                self._shas[sha[:_SHORT_DIGITS]].append(sha)
            self._deleted = upkeep.deleted_runs(reader.connection, catalog.project.id)
            for run in (*catalog.runs.values(), *catalog.withdrawn.values()):
                machine = catalog.machines[run.machine_id]
                if run.name in self._deleted:
                    self._deleted_shas.add(run.sha)
                else:
                    self._by_origin[run.sha, run.dirty, machine.name, machine.device].append(run)

    def make_room_for(self, run: Run) -> None:
        sha = run.commit.sha if run.commit else None
        if run.id in self._deleted or sha in self._deleted_shas:
            upkeep.forget_deleted(self._store.database, self._project, run.id, sha)

    def with_version_axes(self, run: ImportedRun) -> Run:
        """Keep each version of a benchmark in series of its own, whenever and in whatever order it comes.

        A file gives an axis to the versions that are old today. But the series without one hold the version
        that was current at the first import.
        """
        if not (versions := run.benchmark_versions):
            return run.plain()
        told = [(result, versions.get(result.name)) for result in run.results]
        current = {r.name: v for r, v in told if v and without_version(r.params, v) == r.params}
        if not self._plain_versions or current.keys() - self._plain_versions.keys():
            self._plain_versions = upkeep.plain_versions(self._store.database, self._project, current)
        results = []
        for result, version in told:
            params = without_version(result.params, version) if version else result.params
            if version and version != self._plain_versions.get(result.name):
                params = at_version(params, version)
            results.append(
                result if params == result.params else result.model_copy(update={"params": params})
            )
        return run.plain().model_copy(update={"results": results})

    def with_longest_shas(self, run: Run) -> Run:
        """Outside a clone a short SHA stays short. It is still the commit that the full one names."""
        if run.commit is None:
            return run
        sha, *parents = map(self._longest, (run.commit.sha, *run.commit.parents))
        for ancestor in run.ancestors:
            self._longest(ancestor.sha)
        return run.model_copy(
            update={"commit": run.commit.model_copy(update={"sha": sha, "parents": parents})}
        )

    def news_in(self, run: Run) -> list[Result]:
        format, earlier = format_of(run), self._earlier(run)
        if any(content_of(old.name) == content_of(run.id) for old in earlier):
            return []
        if format not in _GROW_IN_PLACE or not earlier:
            return run.results
        with self._store.reader() as reader:
            known = {_gist(result, format) for old in earlier for result in reader.results(old.id).values()}
        return [result for result in run.results if _gist(result, format) not in known]

    def learn_from(self, run: Run) -> None:
        """Take note of a run that is stored already. Its first import may have lacked git, or an option."""
        if run.repository or run.default_branch:
            self._newest_repeated = run
        if run.commit:
            self._ancestry += [run.commit, *run.ancestors]
            if branch := run.commit.branch:
                own = (old for old in self._earlier(run) if content_of(old.name) and not old.branch)
                self._branches |= {old.id: branch for old in own}

    def save_lessons(self) -> None:
        if self._ancestry or self._longer:
            self._store.add_ancestry(self._project, self._ancestry, self._longer, self._branches)
        if self._newest_repeated:
            upkeep.describe_again(self._store.database, self._newest_repeated)

    def _names_of(self, sha: str) -> list[str]:
        alike = self._shas.get(sha[:_SHORT_DIGITS], ())
        return sorted({sha, *(other for other in alike if is_same_commit(sha, other))}, key=len)

    def _longest(self, sha: str) -> str:
        *shorter, longest = self._names_of(sha)
        if not all(map(longest.startswith, shorter)):
            return sha  # It starts several commits.
        self._longer |= {short: longest for short in shorter if short in self._shas[short[:_SHORT_DIGITS]]}
        return longest

    def _earlier(self, run: Run) -> list[StoredRun]:
        where = (run.dirty, run.machine.name, run.machine.device)
        shas = self._names_of(run.commit.sha) if run.commit else [None]
        return [old for sha in shas for old in self._by_origin.get((sha, *where), ())]


def _gist(result: Result, format: str | None) -> Hashable:
    case: Hashable = case_key(result.name, result.params), result.unit
    if format == "asv":  # Its unit and the names of its axes come from benchmarks.json, which changes.
        case = (
            result.name,
            *(param_text(value) for axis, value in result.params.items() if axis not in VERSION_AXES),
        )
    # Medians, because the store may have thinned the samples since.
    medians = (np.float32(median(np.array(process, np.float32).tolist())) for process in result.samples)
    return case, result.impl, result.better, result.status, *medians
