"""Each machine's latest commits on a branch, and what it measured at each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from poolservice.alert_format import Worse
from poolservice.analysis import padded
from poolservice.catalog import Catalog
from poolservice.compare.faults import faults_of
from poolservice.store.packing import MEDIAN_RECORD
from poolservice.store.reader import Reader
from poolservice.store.records import StoredRun
from poolservice.store.series_index import SeriesIndex

# Time and memory are bounded by reading only so far back. What is older stands through its alert.
_MOST_RESULTS = 2_000_000
_LEAST_COMMITS = 20
_LEAST_RESULTS = 200  # Even the smallest commit costs a query.
_JUDGING_COST = 10  # Of a result that must be judged, over one whose median is enough.


class Stop(NamedTuple):
    """One machine's runs of one commit."""

    sha: str
    runs: tuple[StoredRun, ...]
    follows_the_last: bool  # Each case's baseline is simply its last value before.
    is_on_mainline: bool

    @property
    def is_measured(self) -> bool:
        """And not only the base of some pair."""
        return any(run.side != "base" for run in self.runs)


class Measured(NamedTuple):
    faults: dict[int, Worse]  # By series id.
    working: NDArray[np.int32]  # The series that were measured, and have no fault.
    timed: NDArray[np.int32]  # Those with a value in unpaired runs,
    logs: NDArray[np.float32]  # and its log.
    hides_times: bool  # A case has no value because it was wrong, though some unpaired run timed it.


def tracks_of(catalog: Catalog, line: Sequence[str]) -> dict[int, list[Stop]]:
    """Return the stops of each machine along a line, the oldest first."""
    tracks: dict[int, list[Stop]] = defaultdict(list)
    spent: dict[int, int] = defaultdict(int)
    on_default_branch = set(catalog.default_line)
    for sha in line:
        by_machine = defaultdict(list)
        for run in catalog.by_commit.get(sha, ()):
            by_machine[run.machine_id].append(run)
        for machine_id, runs in by_machine.items():
            if spent[machine_id] < _MOST_RESULTS or len(tracks[machine_id]) < _LEAST_COMMITS:
                follows = sha in on_default_branch and all(run.side != "head" for run in runs)
                results = max(_LEAST_RESULTS, sum(run.result_count for run in runs if run.side != "base"))
                spent[machine_id] += results * (1 if follows else _JUDGING_COST)
                tracks[machine_id].append(
                    Stop(sha, tuple(runs), follows, sha in on_default_branch or sha in catalog.mainline)
                )
    return {machine_id: stops[::-1] for machine_id, stops in tracks.items()}


def measured_at(reader: Reader, catalog: Catalog, stops: Sequence[Stop]) -> list[Measured]:
    """Runs never change, so after an upload only its commit is read."""
    kept = reader.remembered("measured", catalog.project, 2 * _MOST_RESULTS)
    index = reader.series(catalog.project)
    found = []
    for stop in stops:
        if (measured := kept.get(stop.runs)) is None:
            measured = _read(reader, index, stop.runs)
            kept.put(stop.runs, measured, _LEAST_RESULTS + len(measured.working) + len(measured.faults))
        found.append(measured)
    return found


def _read(reader: Reader, index: SeriesIndex, runs: Sequence[StoredRun]) -> Measured:
    medians = reader.medians_by_run([run.id for run in runs])
    found = faults_of(reader, index, runs, medians=medians)
    faults = {series_id: cast(Worse, fault.result.status) for series_id, fault in found.items()}
    own, unpaired = (
        np.concatenate([np.empty(0, MEDIAN_RECORD), *(medians[run.id] for run in runs if run.side in sides)])
        for sides in (("single", "head"), ("single",))
    )
    wrong = [series_id for series_id, status in faults.items() if status == "wrong"]
    timed = np.setdiff1d(unpaired["series"], wrong)
    hides_times = bool(np.isin(unpaired["series"][~np.isnan(unpaired["median"])], wrong).any())
    table = padded.table_of(timed.astype(np.int64), unpaired["series"], unpaired["median"])
    working = np.setdiff1d(own["series"], list(faults))
    return Measured(faults, working, timed, padded.medians(np.log(table)).astype(np.float32), hides_times)
