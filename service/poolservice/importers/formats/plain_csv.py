"""Any table with a name and a value. Rows of one case are samples, unless a column names their process."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from poolservice.errors import InvalidInput
from poolservice.fields import Time
from poolservice.importers.choices import DecimalMark
from poolservice.importers.drafts import Draft, Origin, Row, grouped, lasting_name, typed
from poolservice.importers.formats.csv_columns import Columns, Value, columns_of, key_of, told_roles
from poolservice.importers.options import ImportOptions
from poolservice.importers.sources import Source
from poolservice.importers.tables import Table, not_a_number, number_in, split_quantity
from poolservice.importers.units import names_a_time, seconds_per, split_unit, usual_direction, words_of
from poolservice.run_format import param_text

_NO_VALUE = ("", "-", "na", "n/a", "null", "none")
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_WORDS: dict[str, dict[str, Any]] = {
    "status": {
        **dict.fromkeys(("", "ok", "pass", "passed", "success"), "ok"),
        **dict.fromkeys(("failed", "fail", "failure", "error", "crashed", "timeout", "oom"), "failed"),
        **dict.fromkeys(("skip", "skipped"), None),
        "wrong": "wrong",
    },
    "better": {"": None, "lower": "lower", "smaller": "lower", "higher": "higher", "bigger": "higher"},
    "higher_is_better": {"": None, **dict.fromkeys(_YES, "higher"), **dict.fromkeys(_NO, "lower")},
    "lower_is_better": {"": None, **dict.fromkeys(_YES, "lower"), **dict.fromkeys(_NO, "higher")},
}
_ORIGIN_ROLES = ("commit", "date", "branch", "machine", "device", "project")
_LIST_AXES = {"shape", "dims", "kernel", "stride", "padding", "tile", "block", "grid"}  # 64,128 is no 64128.
_NO_ERROR = (*_NO_VALUE, *_NO, "nan", "ok")
_OUTCOME_HEADERS = ("result", "outcome")
_LONGEST_RUN = timedelta(days=1)
_CLOCK = re.compile(r".*[0-9]:[0-9]{2}.*")
_TIME = TypeAdapter(Time)


def find_table(source: Source, options: ImportOptions) -> Table | None:
    told = told_roles(options.column)

    def is_header(cells: list[str]) -> bool:
        columns = columns_of(cells, told)
        return "name" in columns.roles and bool(columns.values)

    return Table.find(source, is_header)


def read(table: Table, options: ImportOptions) -> Iterator[Draft]:
    columns = columns_of(table.header, _outcome_role(table) | told_roles(options.column))
    named = Counter(filter(None, map(key_of, table.header)))
    if twice := next((name for name, count in named.items() if count > 1), None):
        raise InvalidInput(f"line {len(table.above) + 1}", f"two columns are called {twice!r}")
    for rivals in columns.rivals:
        one, other = (table.header[column] for column in rivals)
        raise InvalidInput(
            f"line {len(table.above) + 1}",
            f"either {one!r} or {other!r} may be the value. Give --column 'HEADER=value' for the one that "
            "is, and 'HEADER=axis' or 'HEADER=ignore' for the other",
        )
    mark = table.decimal_mark(
        [value.column for value in columns.values] + columns.statistics, options.decimal
    )
    unused = sorted(table.header[column] for column in {*columns.unused, *columns.statistics} - columns.told)
    remarks = [
        f"{what}: {', '.join(names)[:300]}"
        for what, names in (
            ("Columns read as values", [table.header[value.column] for value in columns.values]),
            ("Columns read as axes", columns.axes),
            ("Columns not used", list(filter(None, unused))),
        )
        if names
    ]
    for draft in grouped(_Rows(table, columns, mark, options.unit).all()):
        _check_doubtful(draft)
        yield draft._replace(remarks=remarks)
        remarks = []


def _outcome_role(table: Table) -> dict[str, str]:
    """A column such as `result` may hold the value, or else say whether the case passed."""
    keys = list(map(key_of, table.header))
    _, first = next(table.rows(), (0, []))
    return {
        key: "status"
        for key, cell in zip(keys, first, strict=False)
        if key in _OUTCOME_HEADERS and "status" not in keys and cell and cell.lower() in _WORDS["status"]
    }


def _check_doubtful(draft: Draft) -> None:
    """Rows that differ only in a column such as `iterations` may be two cases, or two samples of one."""
    first: dict[tuple[Any, ...], Row] = {}
    for row in draft.rows:
        other = (
            first.setdefault((row.name, row.impl, row.unit, *row.params.items()), row)
            if row.tiebreak
            else row
        )
        for header in (name for name, cell in row.tiebreak.items() if other.tiebreak[name] != cell):
            raise InvalidInput(
                f"column {header or 'without a header'}",
                f"rows of {row.name[:100]!r} differ only here. Give --column '{header}=axis' if they are "
                f"different cases, or --column '{header}=ignore' if they are samples of one",
            )


class _Rows:
    def __init__(self, table: Table, columns: Columns, mark: DecimalMark, unit: str | None) -> None:
        self._table = table
        self._columns = columns
        self._mark: DecimalMark = mark
        self._unit = unit
        self._line = 0
        self._first_day: datetime | None = None
        # The unit column describes the plain value, or else the only one, or the only one without a unit.
        plain = [value for value in columns.values if value.metric is None]
        bare = [value for value in columns.values if not value.unit] or columns.values
        self._listed = plain or (bare if len(bare) == 1 else [])
        # Most rows repeat these cells.
        self._origin_of = lru_cache(4096)(self._origin)
        self._axis_value_of = lru_cache(4096)(self._axis_value)

    def all(self) -> Iterator[tuple[Origin, Row]]:
        columns, sums = self._columns, dict.fromkeys(self._columns.values, 0.0)
        for line, cells in self._table.rows():
            self._line = line
            told = {role: cells[column] for role, column in columns.roles.items()}
            if not told["name"]:
                raise self._invalid(columns.roles["name"], "the name is empty")
            origin = self._origin_of(*(told.get(role, "") for role in _ORIGIN_ROLES))
            if origin.time and not origin.commit:
                self._check_one_run(origin.time)
            params = {
                axis: self._axis_value_of(axis, cells[column])
                for axis, column in columns.axes.items()
                if cells[column]
            }
            for value in columns.values:
                row = self._row(told, params, value, cells)
                number = sum(row.values)
                if row.name.lower() in ("total", "sum") and math.isclose(number, sums[value], rel_tol=1e-3):
                    row = row._replace(left_out="the sum of the rows above")
                sums[value] += number if math.isfinite(number) else 0
                yield origin, row

    def _check_one_run(self, time: datetime) -> None:
        """Under one --commit, a history that is kept by date would melt into a point."""
        self._first_day = self._first_day or time
        if abs(time - self._first_day) >= _LONGEST_RUN:
            column = self._columns.roles["date"]
            raise self._invalid(
                column,
                "these rows are from different days and name no commit. Add a commit column, or give "
                f"--column '{self._table.header[column]}=ignore' if they all measured --commit",
            )

    def _row(self, told: dict[str, str], params: dict[str, Any], value: Value, cells: Sequence[str]) -> Row:
        metric = value.metric or told.get("metric")
        status, error = self._word(told, "status"), told.get("error")
        error = None if (error or "").lower() in _NO_ERROR else error
        text, own_unit = split_quantity(cell := cells[value.column])
        number = number_in(text, self._mark)
        if number is None:
            own_unit = None
        listed = told.get("unit") if value in self._listed else None
        scales = {seconds_per(named) for named in (value.unit, listed) if named} - {None}
        if len(scales) > 1 and not own_unit:
            raise self._invalid(value.column, f"the header says {value.unit}, and the row says {listed}")
        unit = own_unit or value.unit or listed or (split_unit(metric)[1] if metric else None)
        if not unit and metric and not names_a_time(metric):
            unit = metric
        row = Row(
            told["name"],
            [] if number is None else [number],
            unit or self._unit or "s",
            params | {"metric": metric} if metric else params,
            told.get("impl"),
            self._word(told, "better")
            or self._word(told, "higher_is_better")
            or self._word(told, "lower_is_better"),
            usual_direction(f"{metric or self._table.header[value.column]} {unit or ''}"),
            process=told.get("process", ""),
            tiebreak={
                self._table.header[at]: "" if _CLOCK.fullmatch(cells[at][:64]) else cells[at]
                for at in self._columns.doubtful
            },
        )
        if status is None:
            return row._replace(left_out="skipped by the tool")
        # Beside a value, a number under "error" is its margin.
        if status != "ok" or (
            error and not told.get("status") and (number is None or not self._is_margin(error))
        ):
            return row._replace(values=[], status="failed" if status == "ok" else status, error=error)
        if number is None and cell.lower() not in _NO_VALUE:
            raise not_a_number(self._line, self._table.header[value.column], cell, self._mark)
        if number is not None and not (unit or self._unit):
            cause = "it has no unit. Give one, such as --unit ms, or name it in the header, as in time_ms"
            raise self._invalid(value.column, cause)
        return row

    def _is_margin(self, cell: str) -> bool:
        text, unit = split_quantity(cell.lstrip("\u00b1+/- "))
        return number_in(text, self._mark) is not None and (
            unit in (None, "%") or bool(seconds_per(unit or ""))
        )

    def _word(self, told: dict[str, str], role: str) -> Any:
        word, meanings = told.get(role, "").lower(), _WORDS[role]
        if word not in meanings:
            known = ", ".join(filter(None, meanings))
            raise self._invalid(self._columns.roles[role], f"{word[:40]!r} is not one of {known}")
        return meanings[word]

    def _origin(self, commit: str, date: str, branch: str, machine: str, device: str, project: str) -> Origin:
        try:
            # Pydantic would take 20240131 for seconds since 1970.
            is_compact = len(date) == 8 and date.isdecimal()
            time = (
                _TIME.validate_python(f"{date[:4]}-{date[4:6]}-{date[6:]}" if is_compact else date)
                if date
                else None
            )
        except ValidationError:
            cause = f"{date[:40]!r} is not a date such as 2027-01-31 or 2027-01-31T12:00:00Z"
            raise self._invalid(self._columns.roles["date"], cause) from None
        return Origin(
            commit=commit or None,
            time=time,
            branch=branch or None,
            machine=lasting_name(machine, None),
            device=device or None,
            project=project or None,
        )

    def _axis_value(self, axis: str, cell: str) -> Any:
        number = number_in(cell, self._mark)
        if number is None or not abs(number) < 1e15 or ("," in cell and _LIST_AXES & set(words_of(axis))):
            return cell
        text, column = param_text(number), self._columns.axes[axis]
        if "." in text and len(text.replace(".", "").lstrip("-0")) > 4 and column not in self._columns.told:
            # As an axis it would start a new series with every import.
            header = self._table.header[column]
            choices = " or ".join(f"--column '{header}={role}'" for role in ("value", "axis", "ignore"))
            raise self._invalid(column, f"{cell!r} looks like a measurement. Give {choices}")
        # Python 3.10 is not 3.1, and 007 is not 7.
        plain = cell.replace(",", ".") if self._mark == "comma" else cell
        is_label = (plain.startswith(f"{text}0") and "." in text and "e" not in plain.lower()) or (
            cell[0] == "0" and cell[1:2].isdecimal()
        )
        return plain if is_label else typed(text)

    def _invalid(self, column: int, cause: str) -> InvalidInput:
        return InvalidInput(f"line {self._line}, column {self._table.header[column]}", cause)
