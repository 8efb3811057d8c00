"""One machine's history on the default branch, as a table with a row for each series."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from poolservice.alerts.line import Line
from poolservice.analysis import padded
from poolservice.analysis.grouping import AxisIndex
from poolservice.catalog import Catalog
from poolservice.compare.cases import cost_sign
from poolservice.compare.phrases import axes_of
from poolservice.compare.report import changed_versions
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader
from poolservice.store.records import Series, StoredRun

# Memory and time are bounded by reading only the latest commits of a machine with very many series.
_MOST_VALUES = 4_000_000
_COMMITS_RANGE = (100, 10_000)
_VALUES_BEFORE = 10


class Axes:
    """The axis values of all of a project's series."""

    def __init__(self, catalog: Catalog, series: Sequence[Series]) -> None:
        self.ids = np.array([one.id for one in series], dtype=np.int64)
        machines = (catalog.machines.get(one.machine_id) for one in series)
        self.index = AxisIndex(
            axes_of(one.name, one.impl, one.params, machine.name, machine.device) if machine else {}
            for one, machine in zip(series, machines, strict=True)
        )

    def mask(self, series_ids: Sequence[int] | NDArray[np.integer]) -> NDArray[np.bool_]:
        return np.isin(self.ids, series_ids)


def axes_in(reader: Reader, catalog: Catalog) -> Axes:
    series = reader.series(catalog.project).all[:]
    state = len(series), len(catalog.machines)
    kept: tuple[object, Axes] | None = reader.kept(catalog.project).get("axes")
    if not kept or kept[0] != state:
        kept = state, Axes(catalog, series)
        reader.kept(catalog.project)["axes"] = kept
    return kept[1]


def version_changes(
    reader: Reader, series_ids: Sequence[int], old: Sequence[StoredRun], new: Sequence[StoredRun]
) -> list[dict[str, tuple[str | None, str | None]]]:
    """Return what changed for each series between its own last runs. A commit's jobs may differ."""

    def last_of(runs: Sequence[StoredRun]) -> list[int]:
        last = np.full(len(series_ids), runs[0].id)
        by_run = reader.medians_by_run([run.id for run in runs[1:]])
        for run in runs[1:]:
            last[np.isin(series_ids, by_run[run.id]["series"])] = run.id
        return list(last.tolist())

    versions = reader.versions([run.id for run in (*old, *new)])
    pairs = list(zip(last_of(old), last_of(new), strict=True))
    changes = {pair: changed_versions(versions[pair[0]], versions[pair[1]]) for pair in set(pairs)}
    return [changes[pair] for pair in pairs]


def timelines_of(reader: Reader, catalog: Catalog, line: Line) -> Iterator["Timeline"]:
    """Yield the timeline of each machine. They are cheap to make: `load` reads the values."""
    series, runs = defaultdict(list), defaultdict[int, dict[str, list[int]]](dict)
    for one in reader.series(catalog.project).find(without=catalog.archived):
        series[one.machine_id].append(one)
    for sha in line.shas:
        for run in catalog.by_commit.get(sha, ()):
            if run.side != "base":  # That side is measured for another commit's sake, often a pull request's.
                runs[run.machine_id].setdefault(sha, []).append(run.id)
    # A culprit that bisection named need not have a run, so only this shows that a force-push dropped it.
    dropped = sorted(stored.alerted_commits(reader.connection, catalog.project) - line.positions.keys())
    for machine_id in catalog.machines:
        yield Timeline(reader, catalog, line, machine_id, series[machine_id], runs[machine_id], dropped)


class Timeline:
    def __init__(
        self,
        reader: Reader,
        catalog: Catalog,
        line: Line,
        machine_id: int,
        series: Sequence[Series],
        run_ids: Mapping[str, list[int]],
        dropped: Sequence[str],
    ) -> None:
        self._reader, self._catalog, self._runs = reader, catalog, catalog.singles[machine_id]
        self.line, self.machine_id, self.series = line, machine_id, series
        self.ids = np.array([one.id for one in series], dtype=np.int64)
        measured = [sha for sha in run_ids if sha in self._runs]
        most = int(np.clip(_MOST_VALUES // max(len(series), 1), *_COMMITS_RANGE))
        self.shas = measured[-most:]  # The commits of the columns.
        self._places = [line.positions[sha] for sha in self.shas]
        self._is_cut = len(self.shas) < len(measured)
        first = self._places[0] if self._is_cut else 0
        # The runs whose wrong and failed cases alert, by commit.
        self.checked = {sha: ids for sha, ids in run_ids.items() if line.positions[sha] >= first}
        # Runs never change, so while this stays the same, so does what a scan finds.
        read = self.checked, [self._paired_ids(sha) for sha in self.shas], dropped
        self.digest = blake2b(repr(read).encode() + self.ids.tobytes(), digest_size=16).digest()

    def load(self, pause: Callable[[], None]) -> None:
        self.signs = np.array([cost_sign(series.better) for series in self.series])
        self.costs = np.full((len(self.ids), len(self.shas)), np.nan, np.float32)  # Logs; higher is worse.
        last_run = np.zeros(len(self.ids), np.int64)
        for column, sha in enumerate(self.shas if self.series else ()):
            pause()
            by_run = self._reader.medians_by_run([*self._run_ids(sha), *self._paired_ids(sha)])
            parts = [by_run[run_id] for run_id in self._run_ids(sha)]
            for run_id, part in zip(self._run_ids(sha), parts, strict=True):
                last_run[np.isin(self.ids, part["series"], kind="table")] = run_id
            # A pair adds no time to a history, but a wrong answer in it stands.
            parts += [by_run[run_id][np.isnan(by_run[run_id]["median"])] for run_id in self._paired_ids(sha)]
            records = np.concatenate(parts)
            values = padded.medians(padded.table_of(self.ids, records["series"], records["median"]))
            self.costs[:, column] = self.signs * np.log(values)
        self._read_roles(last_run)

    def value(self, row: int, cost: float) -> float:
        return math.exp(self.signs[row] * cost)

    def column_from(self, sha: str) -> int:
        """Return the column of a commit on the line, or else of the next one that was measured."""
        return bisect_left(self._places, self.line.positions[sha])

    def columns(self, member: Member) -> tuple[int, int] | None:
        """Return the columns around a member's commits; they may lie outside. None if it left the line."""
        causes = self.line.causes(member)
        return (bisect_left(self._places, causes.start) - 1, self.column_from(member.sha)) if causes else None

    def is_out_of_sight(self, member: Member) -> bool:
        """Whether too little of the time before a change was read to judge it again."""
        columns = self.columns(member) if self._is_cut else None
        return columns is not None and columns[0] < (0 if member.is_fault else _VALUES_BEFORE)

    def with_new_versions(self, rows: Sequence[int], last_old: int, first_new: int) -> list[int]:
        """Return those of the rows for which a driver or a library changed between two columns."""
        runs = (self._runs[self.shas[column]] for column in (last_old, first_new))
        changes = version_changes(self._reader, self.ids[list(rows)].tolist(), *runs)
        return [
            row
            for row, changed in zip(rows, changes, strict=True)
            if any(None not in pair and name not in self._restless for name, pair in changed.items())
        ]

    @cached_property
    def _restless(self) -> set[str]:
        """A version that changes with most commits is the project's own, and excuses nothing."""
        found = self._reader.versions([run_id for sha in self.shas for run_id in self._run_ids(sha)])
        seen = (
            {item for run_id in self._run_ids(sha) for item in found[run_id].items()} for sha in self.shas
        )
        changes = Counter(
            name for old, new in pairwise(seen) for name in dict(old - new).keys() & dict(new - old)
        )
        return {name for name, count in changes.items() if count > len(self.shas) / 2}

    def _read_roles(self, last_run: NDArray[np.int64]) -> None:
        """A series has the role of its latest result."""
        self.rows = {series.id: row for row, series in enumerate(self.series)}
        self.is_subject = last_run > 0
        self.controls: dict[bytes, int] = {}  # Rows, by case.
        run_ids = np.unique(last_run).tolist()
        for run_id, series_id, role in stored.side_roles(self._reader.connection, run_ids):
            if (row := self.rows.get(series_id)) is not None and last_run[row] == run_id:
                self.is_subject[row] = False
                if role == "control":
                    self.controls[self.series[row].case_digest] = row

    def _run_ids(self, sha: str) -> list[int]:
        return [run.id for run in self._runs[sha]]

    def _paired_ids(self, sha: str) -> list[int]:
        return [run.id for run in self._catalog.paired_sides(self.machine_id, sha)]
