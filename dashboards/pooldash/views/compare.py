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
from poolservice.comparison import Case, Comparison
from poolservice.history import histories
from poolservice.run_format import case_key
from poolservice.store.ingest import digest_of
from poolservice.store.records import Series, StoredMachine

router = APIRouter()

COMMITS_IN_A_LINE = 24
_BROKEN = ("wrong", "failed")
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
        return case.is_fixed or (case.memory is not None and case.memory.verdict != "unchanged")
    return True


@router.get(CompareAddress.path)
@heavy
def compare_page(visit: Visit, address: Annotated[CompareAddress, Query()]) -> Response:
    return show_comparison(visit, address)


def show_comparison(visit: Visit, address: CompareAddress) -> Response:
    with visit.project(address.project) as scope:
        address = address.but(**address.or_latest(scope.catalog))
        prepared = address.prepare(scope.catalog)
        comparison = scope.comparisons.comparison(scope.reader, scope.catalog, *prepared)
        cases = scope.remembered(
            ("cases", bool(address.peers), prepared.key(scope.catalog)),
            lambda: _Cases(comparison.peers if address.peers else comparison.cases),
        )
        selected, menus = cases.listing.select(address)
        notable = selected & cases.is_notable
        maps, maps_left_out = heat_maps(cases.listing.ordered(selected), every=bool(address.maps))
        # Cases with no flag are shown to someone who looks for them, and where there is nothing else to see.
        is_wanted = bool(address.q or address.only or address.peers or not maps) and not notable.any()
        shown = selected if address.noise or is_wanted or comparison.base is None else notable
        ordered = cases.listing.ordered(shown, address.sort)
        ordered.sort(key=lambda case: case.verdict not in _BROKEN)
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
            rows=_rows(scope, address, comparison, page.rows),
            follow=None if comparison.head.sha in scope.catalog.default_line else comparison.head.sha,
            folded=int(selected.sum() - shown.sum()),
            other_machines=_other_machines(scope.catalog, address, prepared),
        )


def _rows(scope: Scope, address: Subject, comparison: Comparison, cases: Sequence[Case]) -> list[Row]:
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
        rows.append(Row(case, series, history, _command(case, address, comparison)))
    return rows


def recent_values(scope: Scope, wanted: Sequence[Series], head: str | None) -> dict[int, list[float | None]]:
    """Return each series' latest values, for a small history line."""
    found = histories(scope.reader, scope.catalog, wanted, head, COMMITS_IN_A_LINE)
    return {
        series.id: [point.value for point in history.points]
        for series, history in zip(wanted, found, strict=True)
    }


def _command(case: Case, address: Subject, comparison: Comparison) -> str | None:
    """A separate run knows how to measure its case again. To show a change it must measure both sides."""
    base = next(
        (m.base for m in comparison.machines if (m.name, m.device) == (case.machine, case.device)), None
    )
    is_across = address.base_machine or address.base_device
    if not (case.reproduce and case.ratio and base and base.sha and comparison.head.sha) or is_across:
        return case.reproduce
    sides = base.sha[:12] if comparison.head.dirty else f"{base.sha[:12]} {comparison.head.sha[:12]}"
    options = case.reproduce.removeprefix("poolbench run ")
    return case.reproduce if options == case.reproduce else f"poolbench compare {sides} {options}"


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
