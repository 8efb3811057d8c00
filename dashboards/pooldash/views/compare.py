"""Compare: the verdict, where it falls, and each case."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated, NamedTuple

import numpy as np
from fastapi import APIRouter, Query, Response

from pooldash.addresses import Filtered
from pooldash.listing import Listing, Mask, Page, SortKeys, axes_of, by_case
from pooldash.subjects import Prepared, Subject
from pooldash.views.heat_maps import heat_maps
from pooldash.visit import Scope, Visit, heavy
from poolservice.catalog import Catalog
from poolservice.compare.commands import command_of, settling_command
from poolservice.compare.doubts import is_in_doubt
from poolservice.compare.stored import whole_of
from poolservice.comparison import Case, Comparison
from poolservice.errors import InvalidInput, NotFound
from poolservice.history import histories
from poolservice.run_format import case_key
from poolservice.store.ingest import digest_of
from poolservice.store.records import Series, StoredMachine

router = APIRouter()

COMMITS_IN_A_LINE = 24
_SORT_KEYS: SortKeys[Case] = {
    "case": by_case,
    "change": attrgetter("ratio"),
    "base": attrgetter("base_value"),
    "head": attrgetter("head_value"),
}


class CompareAddress(Filtered, Subject):
    path = "/compare"

    noise: int = 0  # 1 lists the cases with no flag too.
    maps: int = 0  # 1 shows the heat maps of all ops.
    peers: int = 0  # 1 lists the control and other peers instead of the subjects.


class Row(NamedTuple):
    case: Case
    series: Series | None
    history: list[float | None]
    command: str | None


class _Cases:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.listing = Listing(cases, map(_axes, cases), _SORT_KEYS)
        self.is_notable: Mask = np.fromiter(map(_is_notable, cases), bool)


def _axes(case: Case) -> dict[str, object]:
    return {"verdict": case.verdict, **axes_of(case, case.machine, case.device)}


def _is_notable(case: Case) -> bool:
    if case.verdict in ("unchanged", "inconclusive", "added", "removed"):
        has_memory = case.memory is not None and case.memory.verdict != "unchanged"
        return case.has_broken_base or is_in_doubt(case) or has_memory
    return True


@router.get(CompareAddress.path)
@heavy
def compare_page(visit: Visit, address: Annotated[CompareAddress, Query()]) -> Response:
    return show_comparison(visit, address)


def show_comparison(visit: Visit, address: CompareAddress) -> Response:
    with visit.project(address.project) as scope:
        address = address.but(**address.or_latest(scope.catalog))
        try:
            prepared = address.prepare(scope.catalog)
        except (NotFound, InvalidInput) as problem:
            reply = scope.render("compare_refused.html", address=address, problem=problem)
            reply.status_code = problem.status
            return reply
        comparison = scope.comparisons.comparison(scope.reader, scope.catalog, *prepared)
        cases = scope.remembered(
            ("cases", bool(address.peers), prepared.key(scope.catalog)),
            lambda: _Cases(comparison.peers if address.peers else comparison.cases),
        )
        selected, menus = cases.listing.select(address)
        notable = selected & cases.is_notable
        maps, maps_left_out = heat_maps(
            cases.listing.ordered(selected), every=bool(address.maps), by_machine=len(prepared.plans) > 1
        )
        # Cases with no flag are shown to someone who looks for them, and where there is nothing else to see.
        is_wanted = bool(address.q or address.only or address.peers or not maps) and not notable.any()
        shown = selected if address.noise or is_wanted or comparison.base is None else notable
        ordered = cases.listing.ordered(shown, address.sort)
        ordered.sort(key=lambda case: (case.verdict != "wrong", case.verdict != "failed"))
        page = Page.of(ordered, address.page)
        return scope.render(
            "compare.html",
            address=address,
            comparison=comparison,
            shared=cases.listing.shared,
            menus=menus,
            maps=maps,
            maps_left_out=maps_left_out,
            page=page,
            rows=_rows(scope, comparison, page.rows),
            settling_command=settling_command(comparison),
            kept=_kept_by_name(address, prepared),
            is_of_a_commit=bool(whole_of(scope.catalog, prepared.plans)),
            follow=None if comparison.head.sha in scope.catalog.default_line else comparison.head.sha,
            folded=int(selected.sum() - shown.sum()),
            other_machines=_other_machines(scope.catalog, address, prepared),
        )


def _rows(scope: Scope, comparison: Comparison, cases: Sequence[Case]) -> list[Row]:
    digests = [digest_of(case_key(case.name, case.params)) for case in cases]
    machines, wanted = scope.catalog.machines, set(digests)
    known = {
        (
            series.case_digest,
            series.impl,
            series.unit,
            series.better,
            *machines[series.machine_id][1:],
        ): series
        for series in scope.reader.series(scope.catalog.project).all
        if series.case_digest in wanted and series.machine_id in machines
    }
    found = [
        known.get((digest, case.impl, case.unit, case.better, case.machine, case.device))
        for digest, case in zip(digests, cases, strict=True)
    ]
    lines = (
        recent_values(scope, list(filter(None, found)), comparison.head.sha) if comparison.head.sha else {}
    )
    rows = []
    for case, series in zip(cases, found, strict=True):
        history = lines.get(series.id, []) if series else []
        if comparison.head.dirty and case.evidence != "paired":
            history = [*history, case.head_value]
        rows.append(Row(case, series, history, command_of(case, comparison.head)))
    return rows


def recent_values(scope: Scope, wanted: Sequence[Series], head: str | None) -> dict[int, list[float | None]]:
    """Return each series' latest values, for a small history line."""
    found = histories(scope.reader, scope.catalog, wanted, head, COMMITS_IN_A_LINE)
    return {
        series.id: [point.value for point in history.points]
        for series, history in zip(wanted, found, strict=True)
    }


def _kept_by_name(address: Subject, prepared: Prepared) -> dict[str, str] | None:
    """Return what the form to name other commits keeps, or None if this view can have no other base."""
    kept = {"project", "machine", "device", "base_machine", "base_device"}
    first = prepared.plans[0].runs[0]
    if not first.counts:  # Its commit's name would mean the clean tree.
        if first.side == "head":
            return None
        kept |= {"run", "group"}
    return address.model_dump(include=kept, exclude_none=True)


def _other_machines(
    catalog: Catalog, address: Subject, prepared: Prepared
) -> dict[tuple[str, str], list[StoredMachine]]:
    """For each machine of the comparison, the others that measured the same commit."""
    having = [m for m in catalog.machines.values() if prepared.head.sha in catalog.singles[m.id]]
    return {
        (plan.machine.name, plan.machine.device): [
            other for other in having if other not in (plan.machine, plan.base_machine)
        ]
        for plan in prepared.plans
        if address.head and plan.machine in having
    }
