"""When each machine last reported, and whether it has stopped."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from poolservice.catalog import Catalog
from poolservice.store.records import StoredMachine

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


def pulses(catalog: Catalog, now: float) -> list[Pulse]:
    """Return the silent machines first."""
    times = defaultdict(list)
    for run in catalog.runs.values():
        times[run.machine_id].append(run.received)
    found = [pulse_of(catalog.machines[machine_id], sorted(own), now) for machine_id, own in times.items()]
    return sorted(found, key=lambda pulse: (pulse.is_silent, pulse.last), reverse=True)


def pulse_of(machine: StoredMachine, times: Sequence[float], now: float) -> Pulse:
    gaps = [later - earlier for earlier, later in pairwise(times) if later - earlier > _SAME_JOB_S][-_GAPS:]
    usual, allowed = None, float(_SILENCE_WITHOUT_A_RHYTHM_S)
    if len(gaps) > 1:
        # The second longest: weekends off come twice, and an outage only once.
        usual, allowed = median(gaps), max(_LEAST_SILENCE_S, 1.5 * sorted(gaps)[-2])
    return Pulse(machine, datetime.fromtimestamp(times[-1], UTC), usual, now - times[-1] > allowed)
