"""For each op and machine, a table of shape by dtype whose cells show their worst case."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pooldash.listing import natural, param_axis
from poolservice.comparison import Case
from poolservice.run_format import param_text

_MAPS = 40
_FLAGGED_MAPS_AT_FIRST = 6
_MAPS_IN_A_LINE = 3
_ROWS = 8
_ROWS_OF_A_LONE_MAP = 24
_COLUMNS = 8
_CASES_TO_CHOOSE_AXES = 200
_FLAGS = ("wrong", "failed", "regressed", "improved")


class Cell(NamedTuple):
    worst: Case
    alike: int  # Cases with the worst one's verdict.
    cases: int
    terms: list[str]


class HeatMap(NamedTuple):
    name: str
    machine: tuple[str, str] | None  # Its name and device, where there are several.
    terms: list[str]
    row_axis: str
    column_axis: str | None
    columns: list[str | None]  # None stands for the cases that lack the axis.
    rows: dict[str | None, list[Cell | None]]
    rows_left_out: int
    columns_left_out: int


def heat_maps(worst_first: Sequence[Case], *, every: bool, by_machine: bool) -> tuple[list[HeatMap], int]:
    """Return the maps of the ops with the worst cases, and how many ops that leaves out."""
    by_op = defaultdict(list)
    for case in worst_first:
        if case.params and case.verdict not in ("added", "removed"):
            by_op[case.name, case.machine, case.device].append(case)
    ops = [cases for cases in by_op.values() if len(cases) > 1]
    rows = _ROWS_OF_A_LONE_MAP if len(ops) == 1 else _ROWS
    # The table must stay in sight, so ops with no flag only fill the first line.
    flagged = sum(cases[0].verdict in _FLAGS for cases in ops[:_FLAGGED_MAPS_AT_FIRST])
    shown = _MAPS if every else max(flagged, _MAPS_IN_A_LINE)
    return [_heat_map(cases, rows, by_machine) for cases in ops[:shown]], len(ops[shown:])


def _axes(cases: Sequence[Case]) -> list[str]:
    """Results of other tools may have no shape or dtype. Then the axes with the most values stand in."""
    pairs = {
        (axis, param_text(v)): None for c in cases[:_CASES_TO_CHOOSE_AXES] for axis, v in c.params.items()
    }
    sizes = Counter(axis for axis, _ in pairs)
    usual = [axis for axis in ("shape", "dtype") if axis in sizes]
    others = [axis for axis, size in sizes.most_common() if axis not in usual and size > 1]
    return sorted([*usual, *others][:2], key=lambda axis: axis == "dtype") or list(sizes)[:1]


def _heat_map(cases: Sequence[Case], most_rows: int, by_machine: bool) -> HeatMap:
    name, machine, device = cases[0].name, cases[0].machine, cases[0].device
    own = [f"op={name}", *[f"machine={machine}", f"device={device}"] * by_machine]
    row_axis, column_axis, *_ = *_axes(cases), None
    assert row_axis is not None
    params = [case.params for case in cases]

    def texts(axis: str | None) -> list[str | None]:
        return [param_text(its[axis]) if axis in its else None for its in params]

    in_rows, in_columns = texts(row_axis), texts(column_axis)
    all_rows, all_columns = list(dict.fromkeys(in_rows)), list(dict.fromkeys(in_columns))
    rows, columns = (
        sorted(worst, key=lambda text: natural(text or ""))
        for worst in (all_rows[:most_rows], all_columns[:_COLUMNS])
    )
    cells: dict[tuple[str | None, str | None], list[Case]] = {(r, c): [] for r in rows for c in columns}
    for place, case in zip(zip(in_rows, in_columns, strict=True), cases, strict=True):
        if place in cells:
            cells[place].append(case)

    def cell(row: str | None, column: str | None) -> Cell | None:
        if not (found := cells[row, column]):
            return None
        axes = ((row_axis, row), (column_axis or "", column))
        terms = [*own, *(f"{param_axis(axis)}={text}" for axis, text in axes if text is not None)]
        return Cell(found[0], sum(case.verdict == found[0].verdict for case in found), len(found), terms)

    return HeatMap(
        name=name,
        machine=(machine, device) if by_machine else None,
        terms=own,
        row_axis=row_axis,
        column_axis=column_axis,
        columns=columns,
        rows={row: [cell(row, column) for column in columns] for row in rows},
        rows_left_out=len(all_rows) - len(rows),
        columns_left_out=len(all_columns) - len(columns),
    )
