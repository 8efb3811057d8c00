"""Kernels: every case against torch and against the floor that memory bandwidth sets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import Field

from pooldash.addresses import Filtered, link
from pooldash.listing import Listing, Page, SortKeys, axes_of, by_case
from pooldash.subjects import Prepared, Subject
from pooldash.visit import Scope, Visit, heavy
from poolservice.catalog import Catalog
from poolservice.compare.faults import faults_of
from poolservice.compare.plan import Plan
from poolservice.measurements import format_params
from poolservice.run_format import CONTROL_IMPL
from poolservice.speed import CaseSpeed, case_speeds
from poolservice.speed_summary import summary_of
from poolservice.store import page_queries
from poolservice.store.records import StoredMachine

router = APIRouter()

_DOTS_PER_IMPL = 300
_COMMITS_IN_A_MENU = 30


class KernelsAddress(Filtered, Subject):
    path = "/kernels"

    zoom: str | None = Field(default=None, max_length=100)  # Only charts.js reads it.


class Kernel(NamedTuple):
    speed: CaseSpeed
    series_id: int
    machine: StoredMachine
    history_head: str | None
    torch_error: str | None  # The control is timed even where it is wrong.

    def gb_per_s(self, seconds: float | None) -> float | None:
        return self.speed.bytes_moved / seconds / 1e9 if self.speed.bytes_moved and seconds else None


_SORT_KEYS: SortKeys[Kernel] = {
    "case": lambda kernel: by_case(kernel.speed),
    "time": attrgetter("speed.seconds"),
    "size": attrgetter("speed.bytes_moved"),
    "bandwidth": lambda kernel: kernel.gb_per_s(kernel.speed.seconds),
    "floor": attrgetter("speed.share_of_floor"),
    "torch": attrgetter("speed.over_eager"),
    "peer": attrgetter("speed.over_best_peer"),
}


@router.get(KernelsAddress.path)
@heavy
def kernels_page(visit: Visit, address: Annotated[KernelsAddress, Query()]) -> Response:
    with visit.project(address.project) as scope:
        address = address.but(**address.or_latest(scope.catalog, beside_torch=True))
        prepared = address.prepare(scope.catalog)
        listing = kernels_of(scope, prepared)
        selected, menus = listing.select(address)
        kernels = listing.ordered(selected)
        speeds = [kernel.speed for kernel in kernels]
        ordered = listing.ordered(selected, address.sort)
        page = Page.of(sorted(ordered, key=lambda kernel: kernel.speed.status == "ok"), address.page)
        return scope.render(
            "kernels.html",
            has_chart=True,
            address=address,
            head=prepared.head,
            machines=[plan.machine for plan in prepared.plans],
            is_empty=not listing.rows,
            has_peers=any(speed.peers for speed in speeds),
            menus=menus,
            summary=summary_of(speeds),
            broken=sum(speed.status != "ok" for speed in speeds),
            chart=_chart(address, kernels, _history_head(scope.catalog, prepared)),
            **_choices(scope.catalog, address, prepared),
            page=page,
            commands=commands_of(scope, prepared, page.rows),
        )


def kernels_of(scope: Scope, prepared: Prepared) -> Listing[Kernel]:
    """Return the cases, worst first."""
    head = _history_head(scope.catalog, prepared)

    def listing() -> Listing[Kernel]:
        kernels = sorted((k for plan in prepared.plans for k in _kernels(scope, plan, head)), key=_badness)
        return Listing(kernels, map(_axes, kernels), _SORT_KEYS)

    return scope.remembered(("kernels", head, prepared.key(scope.catalog)), listing)


def commands_of(scope: Scope, prepared: Prepared, kernels: Sequence[Kernel]) -> dict[int, str]:
    run_ids = [run.id for plan in prepared.plans for run in plan.runs]
    return page_queries.commands(scope.reader, run_ids, [kernel.series_id for kernel in kernels])


def _history_head(catalog: Catalog, prepared: Prepared) -> str | None:
    """A case's history must end at the commit that is shown, as by default it does for the newest one."""
    return None if [prepared.head.sha] == catalog.default_line[:1] else prepared.head.sha


def _choices(catalog: Catalog, address: KernelsAddress, prepared: Prepared) -> dict[str, Any]:
    """Return what else can be shown: other branches, this branch's commits, and the machines left out."""
    branch = address.head if address.head in catalog.branches else prepared.head.branch
    line = catalog.branch_line(branch or catalog.default_branch)
    shown = [plan.machine.id for plan in prepared.plans]
    latest: dict[int, str] = {}  # For each machine.
    for sha in reversed(line):
        latest |= {run.machine_id: sha for run in catalog.by_commit.get(sha, ()) if run.side != "base"}
    commits = islice(filter(catalog.is_measured, line), _COMMITS_IN_A_MENU)
    return {
        "branch": branch,
        "branches": catalog.branches,
        "commits": list(map(catalog.revision, commits)),
        "left_out": [(catalog.machines[own], sha) for own, sha in latest.items() if own not in shown],
    }


def _badness(kernel: Kernel) -> tuple[bool, bool, float]:
    """A case with neither a peer nor a floor is not known to be slow."""
    speed = kernel.speed
    return speed.status == "ok", not (speed.peers or speed.floor), speed.share_of_target


def _axes(kernel: Kernel) -> dict[str, object]:
    axes = axes_of(kernel.speed, kernel.machine.name, kernel.machine.device)
    axes["status"] = kernel.speed.status
    return axes


def _kernels(scope: Scope, plan: Plan, history_head: str | None) -> list[Kernel]:
    reader, index = scope.reader, scope.reader.series(scope.catalog.project)
    # Separate runs come last, so that they stand: only they time torch and a copy.
    runs = plan.head_runs[len(plan.head) :] + list(plan.head)
    timings = page_queries.timings(reader, runs[0], index)
    for run in runs[1:]:
        found = page_queries.timings(reader, run, index)
        timings |= {i: timing for i, timing in found.items() if timing.status == "ok" or i not in timings}
    faults = faults_of(reader, index, plan.runs, plan.head_runs)
    for run in {fault.run for fault in faults.values()}:
        found = page_queries.timings(reader, run, index)
        timings |= {i: found[i] for i, fault in faults.items() if fault.run == run and i in found}
    for series_id in scope.catalog.archived:
        timings.pop(series_id, None)
    on_gpu = "cuda" in reader.versions([runs[-1].id])[runs[-1].id]
    subjects = (series_id for series_id, timing in timings.items() if timing.role == "subject")
    speeds = case_speeds(list(timings.values()), on_gpu=on_gpu)
    errors = {
        t.case: t.error or t.status for t in timings.values() if t.role == "control" and t.status != "ok"
    }
    return [
        Kernel(speed, series_id, plan.machine, history_head, errors.get(timings[series_id].case))
        for speed, series_id in zip(speeds, subjects, strict=True)
    ]


def _chart(address: KernelsAddress, kernels: Sequence[Kernel], head: str | None) -> dict[str, Any] | None:
    """Describe GB/s by size for charts.js: a set of dots for each impl, for torch and for a copy."""
    sized = [kernel for kernel in kernels if kernel.speed.bytes_moved and kernel.speed.seconds]
    by_impl = defaultdict(list)
    for kernel in sized:
        by_impl[kernel.speed.impl].append(kernel)
    drawn = {impl: _spread(own) for impl, own in by_impl.items()}
    every = [kernel for own in drawn.values() for kernel in own]

    def dots(name: str, role: str, timed: Iterable[tuple[Kernel, float | None]]) -> dict[str, Any]:
        points = [
            {
                "bytes": kernel.speed.bytes_moved,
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
    return chart | {"series": link("/series", project=address.project, head=head)} if sized else None


def _spread(worst_first: Sequence[Kernel]) -> Sequence[Kernel]:
    """Of dots that would cover each other, keep the worst. Outliers stay."""
    sizes = np.log(np.fromiter((kernel.speed.bytes_moved for kernel in worst_first), float))
    rates = sizes - np.log(np.fromiter((kernel.speed.seconds for kernel in worst_first), float))
    kept, cell = np.arange(len(worst_first)), 0.05
    while len(kept) > _DOTS_PER_IMPL:
        cells = np.floor(sizes[kept] / cell) + 1j * np.floor(rates[kept] / cell)
        kept, cell = kept[np.sort(np.unique(cells, return_index=True)[1])], cell * 1.5
    return [worst_first[at] for at in kept.tolist()]
