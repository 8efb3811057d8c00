"""Samples: every timing of one case at one commit, process by process, beside the base's."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from pooldash.addresses import Id
from pooldash.subjects import Subject
from pooldash.visit import Scope, Visit
from poolservice.compare.commands import comparing
from poolservice.compare.plan import Plan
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
    machine: StoredMachine
    takes: list[Take]
    left_out: int  # Earlier runs.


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
        return scope.render(
            "samples.html", address=samples.address, samples=samples, command=_command(samples)
        )


@router.get("/parts/samples")
def samples_part(visit: Visit, address: Annotated[SamplesAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        samples = samples_of(scope, address.but(**address.or_latest(scope.catalog)))
        return scope.render_part("samples_panel", scope.catalog.project, samples)


def samples_of(scope: Scope, address: SamplesAddress) -> Samples:
    catalog, series = scope.catalog, scope.series(address.id)
    machine = catalog.machines[series.machine_id]
    on_machine = address.but(machine=machine.name, device=machine.device) if address.head else address
    head, plans = on_machine.prepare(catalog)
    plan = next((plan for plan in plans if plan.machine == machine), None)
    if plan is None:
        raise NotFound("id", f"this run was not made on {machine.name} ({machine.device})")
    same_case = {
        other.id: other
        for other in scope.reader.series(catalog.project).find(name=series.name)
        if other.case_digest == series.case_digest and other.unit == series.unit
    }
    # The other sides of pairs give no time here, but one may show the case to be wrong.
    takes = _takes(scope, plan.runs, series, same_case)
    own = [take for take in takes if take.run in plan.head_runs or _is_fault(take)]
    sides = [_side("Head", head, machine, own), *_bases(scope, plan, series, same_case)]
    values = [
        v for side in sides for take in side.takes for process in take.processes for v in process.samples if v
    ]
    return Samples(
        address, series, machine, sides, min(values, default=1) / 1.02, max(values, default=1) * 1.02
    )


def _command(samples: Samples) -> str | None:
    head = samples.sides[0]
    reproduce = next((take.result.reproduce for take in reversed(head.takes) if take.result.reproduce), None)
    bases = [side for side in samples.sides[1:] if side.machine == head.machine and side.takes[-1].value]
    return comparing(reproduce, bases[0].revision.sha if bases else head.revision.sha, head.revision)


def _bases(scope: Scope, plan: Plan, series: Series, same_case: dict[int, Series]) -> list[Side]:
    """Return the base of each pair, and the baseline. If that has no time, the commit that stands in too."""
    by_commit: dict[str | None, list[Take]] = defaultdict(list)
    for point in plan.history if plan.has_default_base else filter(None, [plan.base_point]):
        takes = _takes(scope, sorted((*point.runs, *point.paired)), series, same_case)
        takes = [take for take in takes if take.run in point.runs or take.result.status == "wrong"]
        has_time = any(take.processes for take in takes) and all(t.result.status != "wrong" for t in takes)
        if has_time or point == plan.base_point:
            by_commit[point.sha] += takes
        if has_time:
            break
    for take in _takes(scope, [pair.base for pair in plan.pairs], series, same_case):
        if take not in by_commit[take.run.sha]:
            by_commit[take.run.sha].append(take)
    machine = plan.base_machine or plan.machine
    return [
        _side("Base", scope.catalog.revision(sha, takes[0].run), machine, takes)
        for sha, takes in by_commit.items()
        if takes
    ]


def _is_fault(take: Take) -> bool:
    return take.result.status == "wrong" or (take.result.status == "failed" and take.run.side != "base")


def _side(name: str, revision: Revision, machine: StoredMachine, takes: Sequence[Take]) -> Side:
    """Show the latest runs, and the latest that was wrong and that failed, however many reruns followed."""
    faults = {take.result.status: take.run for take in takes if take.result.status != "ok"}
    shown = [take for take in takes[:-_RUNS_PER_SIDE] if take.run in faults.values()]
    shown += takes[-_RUNS_PER_SIDE:]
    return Side(name, revision, machine, shown, len(takes) - len(shown))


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
    return takes
