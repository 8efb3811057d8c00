"""Samples: every timing of one case at one commit, process by process, beside the base's."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from pooldash.addresses import Id
from pooldash.subjects import Subject
from pooldash.visit import Scope, Visit
from poolservice.comparison import Revision
from poolservice.errors import NotFound
from poolservice.measurements import typical_value
from poolservice.store.page_queries import Sampled, sampled_results
from poolservice.store.records import Series, StoredMachine, StoredRun

router = APIRouter()

_RUNS_PER_SIDE = 4
_PROCESSES_PER_RUN = 24
_SAMPLES_PER_PROCESS = 100
_TICKS = 5


class SamplesAddress(Subject):
    path = "/samples"

    id: Id


class Process(NamedTuple):
    median: float
    size: int
    samples: list[float]  # In the order of their taking; of very many, an even choice.


class Take(NamedTuple):
    """What one run measured."""

    run: StoredRun
    received: datetime
    result: Sampled
    value: float | None
    processes: list[Process]
    others: dict[str, float]  # The same case in other impls.


class Side(NamedTuple):
    name: str
    revision: Revision
    takes: list[Take]


class Samples(NamedTuple):
    address: SamplesAddress
    series: Series
    machine: StoredMachine
    sides: list[Side]
    low: float
    high: float

    def position(self, value: float) -> float:
        """Map a value to 0..100 on a log scale that all sides share. A count of 0 is at the left end."""
        value = max(value, self.low)
        return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)

    @property
    def ticks(self) -> list[float]:
        if not any(take.value for side in self.sides for take in side.takes):
            return []
        return [self.low * (self.high / self.low) ** ((step + 0.5) / _TICKS) for step in range(_TICKS)]


@router.get(SamplesAddress.path)
def samples_page(visit: Visit, address: Annotated[SamplesAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        samples = samples_of(scope, address.but(**address.or_latest(scope.catalog)))
        return scope.render("samples.html", address=samples.address, samples=samples)


@router.get("/parts/samples")
def samples_part(visit: Visit, address: Annotated[SamplesAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        samples = samples_of(scope, address.but(**address.or_latest(scope.catalog)))
        return scope.render_part("samples_panel", scope.catalog.project, samples)


def samples_of(scope: Scope, address: SamplesAddress) -> Samples:
    catalog, series = scope.catalog, scope.series(address.id)
    machine = catalog.machines[series.machine_id]
    head, plans = address.but(machine=machine.name, device=machine.device).prepare(catalog)
    plan = next((plan for plan in plans if plan.machine == machine), None)
    if plan is None:
        raise NotFound("id", f"this run was not made on {machine.name} ({machine.device})")
    same_case = {
        other.id: other
        for other in scope.reader.series(catalog.project).find(name=series.name)
        if other.case_digest == series.case_digest and other.unit == series.unit
    }
    sides = [Side("Head", head, _takes(scope, plan.head_runs, series, same_case))]
    if takes := _takes(scope, plan.base_runs, series, same_case):
        sides.append(Side("Base", catalog.revision(plan.baseline.sha, takes[0].run), takes))
    values = [
        v for side in sides for take in side.takes for process in take.processes for v in process.samples if v
    ]
    return Samples(
        address, series, machine, sides, min(values, default=1) / 1.02, max(values, default=1) * 1.02
    )


def _takes(
    scope: Scope, runs: Sequence[StoredRun], series: Series, same_case: dict[int, Series]
) -> list[Take]:
    found = sampled_results(scope.reader, [run.id for run in runs], list(same_case))
    takes = []
    for run in runs:
        results = {same_case[series_id].impl: result for series_id, result in found[run.id].items()}
        if own := results.pop(series.impl, None):
            others = {
                impl: value for impl, other in results.items() if (value := typical_value(other.samples))
            }
            processes = [
                Process(median(taken), len(taken), taken[:: math.ceil(len(taken) / _SAMPLES_PER_PROCESS)])
                for taken in own.samples[:_PROCESSES_PER_RUN]
            ]
            received = datetime.fromtimestamp(run.received, UTC)
            takes.append(Take(run, received, own, typical_value(own.samples), processes, others))
    return takes[-_RUNS_PER_SIDE:]
