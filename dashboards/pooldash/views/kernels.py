"""Kernels: every case against torch and against the floor that memory bandwidth sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Response

from pooldash.addresses import Filtered, link
from pooldash.listing import Listing, Page, SortKeys, axes_of, by_case
from pooldash.subjects import Prepared, Subject
from pooldash.visit import Scope, Visit, heavy
from poolservice.compare.cases import merge_reruns
from poolservice.compare.plan import Plan
from poolservice.measurements import format_params
from poolservice.run_format import CONTROL_IMPL, Machine, Result, Run, case_key
from poolservice.speed import CaseSpeed, means_of, speed_report
from poolservice.store.records import StoredMachine

router = APIRouter()

_DOTS_PER_IMPL = 300


class KernelsAddress(Filtered, Subject):
    path = "/kernels"


class Kernel(NamedTuple):
    speed: CaseSpeed
    series_id: int
    machine: StoredMachine
    bytes_moved: int | None
    reproduce: str | None

    def gb_per_s(self, seconds: float | None) -> float | None:
        return self.bytes_moved / seconds / 1e9 if self.bytes_moved and seconds else None


_SORT_KEYS: SortKeys[Kernel] = {
    "case": lambda kernel: by_case(kernel.speed),
    "time": attrgetter("speed.seconds"),
    "size": attrgetter("bytes_moved"),
    "bandwidth": lambda kernel: kernel.gb_per_s(kernel.speed.seconds),
    "floor": attrgetter("speed.share_of_floor"),
    "torch": attrgetter("speed.over_eager"),
    "peer": attrgetter("speed.over_best_peer"),
}


@router.get(KernelsAddress.path)
@heavy
def kernels_page(visit: Visit, address: Annotated[KernelsAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        address = address.but(**address.or_latest(scope.catalog))
        prepared = address.prepare(scope.catalog)
        listing = kernels_of(scope, prepared)
        selected, menus = listing.select(address)
        kernels = listing.ordered(selected)
        speeds = [kernel.speed for kernel in kernels]
        return scope.render(
            "kernels.html",
            has_chart=True,
            address=address,
            head=prepared.head,
            machines=[plan.machine for plan in prepared.plans],
            is_empty=not listing.rows,
            has_peers=any(speed.peers for speed in speeds),
            menus=menus,
            means=means_of(speeds),
            slower=sum((speed.over_eager or 1) < 1 for speed in speeds),
            broken=sum(speed.status != "ok" for speed in speeds),
            chart=_chart(address, kernels),
            page=Page.of(listing.ordered(selected, address.sort), address.page),
        )


def kernels_of(scope: Scope, prepared: Prepared) -> Listing[Kernel]:
    """Return the cases, worst first."""

    def listing() -> Listing[Kernel]:
        kernels = sorted((k for plan in prepared.plans for k in _kernels(scope, plan)), key=_badness)
        return Listing(kernels, map(_axes, kernels), _SORT_KEYS)

    return scope.remembered(("kernels", prepared.key(scope.catalog)), listing)


def _badness(kernel: Kernel) -> tuple[bool, float]:
    return kernel.speed.status == "ok", kernel.speed.share_of_target


def _axes(kernel: Kernel) -> dict[str, object]:
    return {
        **axes_of(kernel.speed, kernel.machine.name, kernel.machine.device),
        "status": kernel.speed.status,
    }


def _kernels(scope: Scope, plan: Plan) -> list[Kernel]:
    found: list[tuple[int, Result]] = []
    # Separate runs come last, so that they stand: only they time torch and a copy.
    runs = plan.head_runs[len(plan.head) :] + list(plan.head)
    for run in runs:
        for series_id, result in scope.reader.results(run.id).items():
            result.copy_bytes_per_s = result.copy_bytes_per_s or run.copy_bytes_per_s
            found.append((series_id, result))
    found += scope.reader.wrong_results([run.id for run in plan.witnesses]).items()
    results = {i: result for i, result in merge_reruns(found).items() if i not in scope.catalog.archived}
    together = Run.model_construct(
        results=list(results.values()),
        machine=Machine(name=plan.machine.name, device=plan.machine.device),
        versions=scope.reader.versions([runs[-1].id])[runs[-1].id],
    )
    subjects = {
        (result.impl, case_key(result.name, result.params)): series_id
        for series_id, result in results.items()
        if result.role == "subject"
    }
    kernels = []
    for speed in speed_report(together).cases:
        result = results[series_id := subjects[speed.impl, case_key(speed.name, speed.params)]]
        kernels.append(Kernel(speed, series_id, plan.machine, result.bytes_moved, result.reproduce))
    return kernels


def _chart(address: KernelsAddress, kernels: Sequence[Kernel]) -> dict[str, Any] | None:
    """Describe GB/s by size for bandwidth.js: a set of dots for each impl, for torch and for a copy."""
    sized = [kernel for kernel in kernels if kernel.bytes_moved and kernel.speed.seconds]
    by_impl = defaultdict(list)
    for kernel in sized:
        by_impl[kernel.speed.impl].append(kernel)
    drawn = {impl: _spread(own) for impl, own in by_impl.items()}
    every = [kernel for own in drawn.values() for kernel in own]

    def dots(name: str, role: str, timed: Iterable[tuple[Kernel, float | None]]) -> dict[str, Any]:
        points = [
            {
                "bytes": kernel.bytes_moved,
                "rate": float(f"{rate:.4g}"),
                "case": f"{kernel.speed.name} {format_params(kernel.speed.params)}",
                "id": kernel.series_id,
            }
            for kernel, seconds in timed
            if (rate := kernel.gb_per_s(seconds))
        ]
        return {"name": name, "role": role, "points": points}

    sets = [dots(impl, "subject", ((k, k.speed.seconds) for k in own)) for impl, own in drawn.items()]
    sets.append(dots(CONTROL_IMPL, "control", ((k, k.speed.peers.get(CONTROL_IMPL)) for k in every)))
    sets.append(dots("a plain copy", "floor", ((k, k.speed.floor) for k in every)))
    chart = {"sets": [found for found in sets if found["points"]], "left_out": len(sized) - len(every)}
    return chart | {"series": link("/series", project=address.project)} if sized else None


def _spread(worst_first: Sequence[Kernel]) -> Sequence[Kernel]:
    """Of dots that would cover each other, keep the worst. Outliers stay."""
    kept = [
        (math.log(kernel.bytes_moved or 1), math.log(kernel.gb_per_s(kernel.speed.seconds) or 1), kernel)
        for kernel in worst_first
    ]
    cell = 0.05
    while len(kept) > _DOTS_PER_IMPL:
        cells: dict[tuple[float, float], tuple[float, float, Kernel]] = {}
        for dot in kept:
            cells.setdefault((dot[0] // cell, dot[1] // cell), dot)
        kept, cell = list(cells.values()), cell * 1.5
    return [kernel for _, _, kernel in kept]
