"""When each machine last reported, and whether it has stopped."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from poolservice.catalog import Catalog
from poolservice.importers.building import content_of
from poolservice.store.reader import Reader
from poolservice.store.records import StoredMachine, StoredRun

_HOUR_S = 3600
_SAME_JOB_S = _HOUR_S  # Shards and bisection steps arrive closer together than this.
_LEAST_SILENCE_S = 36 * _HOUR_S
_SILENCE_WITHOUT_A_RHYTHM_S = 7 * 24 * _HOUR_S
_GAPS = 14  # Two weeks of nights, so two weekends.


class Pulse(NamedTuple):
    machine: StoredMachine
    last: datetime
    usual_gap_s: float | None
    is_silent: bool
    is_retired: bool = False  # All its series are archived.


def pulses(reader: Reader, catalog: Catalog, now: float) -> list[Pulse]:
    """Return the silent machines first, and the retired ones last."""
    measured = [sha for sha in catalog.default_line if sha in catalog.by_commit]
    successors = {older: newer for newer, older in pairwise([None, *measured])}
    runs = defaultdict(list)
    for run in catalog.runs.values():
        runs[run.machine_id].append(run)
    retired = _retired(reader, catalog)
    found = []
    for machine_id, own in runs.items():
        times = sorted(_time_of_work(catalog, run, successors) for run in own)
        pulse = pulse_of(catalog.machines[machine_id], times, now)
        found.append(pulse._replace(is_silent=False, is_retired=True) if machine_id in retired else pulse)
    return sorted(found, key=lambda pulse: (pulse.is_silent, not pulse.is_retired, pulse.last), reverse=True)


def commit_date(catalog: Catalog, run: StoredRun) -> float | None:
    """A commit is no younger than a run of it, whatever date it bears."""
    date = catalog.graph[run.sha or ""].time
    return None if date is None else min(date, run.received)


def _time_of_work(catalog: Catalog, run: StoredRun, successors: Mapping[str | None, str | None]) -> float:
    """An import may arrive years after the measuring, which was over when the branch moved on."""
    outdated_by = successors.get(run.sha, run.sha)
    date = catalog.graph[outdated_by].time if outdated_by and content_of(run.name) else None
    return run.received if date is None else min(date, run.received)


def _retired(reader: Reader, catalog: Catalog) -> set[int]:
    if not catalog.archived:
        return set()
    active = reader.series(catalog.project).find(without=catalog.archived)
    return catalog.machines.keys() - {series.machine_id for series in active}


def pulse_of(machine: StoredMachine, times: Sequence[float], now: float) -> Pulse:
    gaps = [later - earlier for earlier, later in pairwise(times) if later - earlier > _SAME_JOB_S][-_GAPS:]
    usual, allowed = None, float(_SILENCE_WITHOUT_A_RHYTHM_S)
    if len(gaps) > 1:
        # The second longest: weekends off come twice, and an outage only once.
        usual, allowed = median(gaps), max(_LEAST_SILENCE_S, 1.5 * sorted(gaps)[-2])
    return Pulse(machine, datetime.fromtimestamp(times[-1], UTC), usual, now - times[-1] > allowed)
