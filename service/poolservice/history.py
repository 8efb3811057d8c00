"""Each series' values along a branch, a point for each commit."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from poolservice.catalog import Catalog
from poolservice.compare.cases import standing_status
from poolservice.compare.report import changed_versions
from poolservice.comparison import Revision
from poolservice.run_format import Better, Status
from poolservice.store.packing import SampleTable, medians_of_stretches
from poolservice.store.reader import Reader
from poolservice.store.records import Series

MOST_COMMITS = 10_000


class HistoryPoint(BaseModel):
    """All runs of one commit together."""

    commit: Revision
    status: Status
    value: float | None = Field(description="The median of `processes`; null if wrong or failed.")
    processes: list[float] = Field(description="Each process's median.")
    changed_versions: dict[str, tuple[str | None, str | None]] = Field(description="Since the point before.")


class SeriesHistory(BaseModel):
    name: str
    impl: str
    params: dict[str, Any]
    machine: str
    device: str
    unit: str
    better: Better
    points: list[HistoryPoint] = Field(description="Oldest first.")


class History(BaseModel):
    project: str
    total: int = Field(description="How many series match, on all pages.")
    series: list[SeriesHistory]


def histories(
    reader: Reader,
    catalog: Catalog,
    wanted: Sequence[Series],
    head: str | None = None,
    commits: int = 1000,
    last_points: int | None = None,
) -> list[SeriesHistory]:
    """Follow these series through their machines' latest `commits`, and keep the `last_points`."""
    line = catalog.line(head)
    tracks = {}
    for machine_id in {series.machine_id for series in wanted}:
        # The stamp is no part of the key, or busy uploads would crowd other tracks out.
        key = (catalog.project.id, catalog.project.epoch, machine_id, head, commits)
        track = reader.memory.tracks.get(key)
        if track is None or track.stamp != catalog.project.stamp:
            track = _Track(reader, catalog, machine_id, line, commits)
            reader.memory.tracks.put(key, track, weight=1 + len(track.revisions))
        tracks[machine_id] = track
    return [tracks[series.machine_id].history(reader, series, last_points) for series in wanted]


class _Track:
    """What the series of one machine share: its measured commits, their runs and their versions."""

    def __init__(
        self, reader: Reader, catalog: Catalog, machine_id: int, newest_first: Sequence[str], commits: int
    ) -> None:
        singles = catalog.singles[machine_id]
        shas = list(islice((sha for sha in newest_first if sha in singles), commits))[::-1]
        self.stamp = catalog.project.stamp
        self.revisions = list(map(catalog.revision, shas))
        self._machine = catalog.machines[machine_id]
        self._places = {run.id: place for place, sha in enumerate(shas) for run in singles[sha]}
        self._paired_places = {
            run.id: place for place, sha in enumerate(shas) for run in catalog.paired_sides(machine_id, sha)
        }
        self._versions = reader.versions(list(self._places))

    def history(self, reader: Reader, series: Series, last_points: int | None) -> SeriesHistory:
        found = reader.timings(list(self._places), series.id)
        run_ids = [run_id for run_id in self._places if run_id in found]
        if last_points:
            kept = set(sorted({self._places[run_id] for run_id in run_ids})[-last_points:])
            run_ids = [run_id for run_id in run_ids if self._places[run_id] in kept]
        statuses: dict[int, Status] = {}
        last_runs = {}
        for run_id in run_ids:
            place, status = self._places[run_id], found[run_id][0]
            statuses[place] = standing_status(statuses[place], status) if place in statuses else status
            last_runs[place] = run_id
        # A wrong subject has no samples, and voids its commit's other runs. So does one in a pair.
        paired = reader.timings(list(self._paired_places), series.id) if self._paired_places else {}
        voided = {
            places[run_id]
            for places, timings in ((self._places, found), (self._paired_places, paired))
            for run_id, (status, samples) in timings.items()
            if status == "wrong" and not samples
        }
        timed = [run_id for run_id in run_ids if self._places[run_id] not in voided]
        table = SampleTable.unpacked([found[run_id][1] for run_id in timed])
        counts = np.zeros(len(self.revisions), np.intp)
        np.add.at(counts, [self._places[run_id] for run_id in timed], table.counts)
        medians = table.medians().astype(np.float32)  # As thinning leaves them.
        values, processes = _seven_digits(medians_of_stretches(medians, counts)), _seven_digits(medians)
        bounds = [0, *np.cumsum(counts).tolist()]

        points, previous = [], None
        for place, status in statuses.items():
            versions, its_processes = (
                self._versions[last_runs[place]],
                processes[bounds[place] : bounds[place + 1]],
            )
            changed: Mapping[str, Any] = (
                changed_versions(previous, versions) if previous is not None and previous != versions else {}
            )
            point = {
                "commit": self.revisions[place],
                "status": "wrong" if place in voided else status,
                "value": values[place] if its_processes and status != "failed" else None,
                "processes": sorted(its_processes),  # Not in the order in which reruns happened to arrive.
                "changed_versions": changed,
            }
            points.append(point)
            previous = versions
        machine = {"machine": self._machine.name, "device": self._machine.device}
        return SeriesHistory.model_validate(series._asdict() | machine | {"points": points})


def _seven_digits(values: NDArray[np.floating]) -> list[float]:
    """No more are stored, and the rest would take a fifth of a reply."""
    wide = values.astype(float)
    places = 6 - np.floor(np.log10(wide, out=np.zeros_like(wide), where=wide > 0))
    scale = 10 ** np.abs(places)  # Whole powers of ten are exact, and their inverses are not.
    rounded: list[float] = np.where(
        places > 0, np.round(wide * scale) / scale, np.round(wide / scale) * scale
    ).tolist()
    return rounded
