"""Rows become results: joined by case, in seconds, with a direction, and with unusable values set aside."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from poolservice import limits
from poolservice.errors import InvalidInput
from poolservice.importers.drafts import Row
from poolservice.importers.fitting import SHORTENED, fitted_name, fitted_params, storable, thinned
from poolservice.importers.options import ImportOptions
from poolservice.importers.report import ImportReport
from poolservice.importers.units import is_rate, seconds_per
from poolservice.measurements import format_params
from poolservice.run_format import LEAST_SAMPLE, Better, case_key, param_text

_MOST = 1e24
_SHOWN_CHARS = 100
_PRECEDENCE = {"wrong": 0, "ok": 1, "failed": 2}


class ResultMaker:
    """Serves one file."""

    def __init__(self, file: str, options: ImportOptions, report: ImportReport) -> None:
        self._file = file
        self._options = options
        self._report = report
        self._rules: list[tuple[str, Better]] = [
            (pattern.casefold(), "higher" if word == "higher" else "lower")
            for pattern, _, word in (rule.rpartition("=") for rule in reversed(options.better))
        ]

    def results(self, rows: Iterable[Row]) -> list[dict[str, Any]]:
        """Return the fields of a result for each case."""
        cases: dict[tuple[str | None, str], list[Row]] = defaultdict(list)
        for row in rows:
            if row.left_out:
                self._leave_out(row, row.left_out)
                continue
            row = row._replace(
                name=fitted_name(row.name),
                impl=fitted_name(row.impl or "") or self._options.impl or "default",
                params=fitted_params(row.params),
            )
            cases[row.impl, case_key(row.name, row.params)].append(row)
        made = (self._result(alike) for case in cases.values() for alike in _told_apart(case))
        return list(filter(None, made))

    def _result(self, rows: Sequence[Row]) -> dict[str, Any] | None:
        first = min(rows, key=lambda row: _PRECEDENCE[row.status])
        if not first.name:
            raise InvalidInput("", "a case has an empty name")
        is_time = seconds_per(first.unit) is not None
        processes: dict[str, list[float]] = defaultdict(list)
        for row in rows:
            scale = seconds_per(row.unit) or 1.0
            processes[row.process] += [value * scale for value in row.values]
        values = [value for process in processes.values() for value in process]
        usable = (
            [
                abs(value)
                for value in process
                if LEAST_SAMPLE <= value <= _MOST or (value == 0 and not is_time)
            ]
            for process in processes.values()
        )
        samples = [process for process in usable if process]

        status, error = first.status, first.error
        if status == "ok" and not samples:
            if not values:
                self._leave_out(first, "no value")
                return None
            if not is_time and all(map(math.isfinite, values)):
                self._leave_out(first, "negative, or outside 1e-24 to 1e24, so it has no ratio")
                return None
            status, error = "failed", f"The {'time' if is_time else 'value'} is {values[0]:g}."
        elif status == "ok" and (sum(map(len, samples)) < len(values) or any(row.error for row in rows)):
            self._note("Some samples were errors, zero, negative or not finite; the rest are kept", first)
        if samples and max(map(len, samples)) > limits.SAMPLES_PER_PROCESS:
            self._note(f"Thinned to under {limits.SAMPLES_PER_PROCESS:,} samples with the same median", first)
        if SHORTENED in f"{first.name}{first.params}":
            self._note(f"A name or parameter was shortened to {limits.NAME_CHARS} characters", first)

        self._report.results += status == "ok"
        self._report.failed += status != "ok"
        return {
            "name": first.name,
            "impl": first.impl,
            "params": first.params,
            "unit": _stored_unit(first),
            "better": self._direction(first, is_time),
            "samples": list(map(thinned, samples)),
            "status": status,
            "error": error and storable(error),
            "role": first.role,
            "bytes_moved": first.bytes_moved,
        }

    def _direction(self, row: Row, is_time: bool) -> Better:
        general = None
        for pattern, better in self._rules:
            if not pattern:
                general = general or better
            elif any(
                fnmatchcase(param_text(text).casefold(), pattern)
                for text in (row.name, row.unit, *row.params.values())
            ):
                return better
        by_unit: Better | None = "lower" if is_time else "higher" if is_rate(row.unit) else None
        if found := row.better or by_unit or general or row.guess:
            return found
        raise InvalidInput(
            _shown(row),
            f"nothing says whether more {row.unit[:_SHOWN_CHARS]!r} is better or worse. Give "
            "--better lower or --better higher; for only some names, metrics or units, "
            "--better 'PATTERN=higher'",
        )

    def _leave_out(self, row: Row, cause: str) -> None:
        self._report.left_out += 1
        self._note(f"Left out: {cause}", row)

    def _note(self, cause: str, row: Row) -> None:
        self._report.note(cause, f"{self._file}: {_shown(row)}")


def _shown(row: Row) -> str:
    return f"{fitted_name(row.name)} {format_params(fitted_params(row.params))}".strip()[:_SHOWN_CHARS]


def _stored_unit(row: Row) -> str:
    return "s" if seconds_per(row.unit) else fitted_name(row.unit) or "unknown"


def _told_apart(rows: list[Row]) -> Iterator[list[Row]]:
    """Split rows with one name and parameters that differ in their unit, or in what the tool calls them."""
    if len(rows) == 1:
        yield rows
        return
    usual_unit = _stored_unit(next((row for row in rows if row.values), rows[0]))
    kinds: dict[str, tuple[dict[str, Any], list[Row]]] = {}
    for row in rows:
        unit = _stored_unit(row) if row.values else usual_unit
        axes = fitted_params(row.tiebreak) | ({} if unit == "s" else {"unit": unit})
        kinds.setdefault(case_key("", axes), (axes, []))[1].append(row)
    for axes, alike in kinds.values():
        differing = {
            axis: value
            for axis, value in axes.items()
            if any(other.get(axis) != value for other, _ in kinds.values())
        }
        yield (
            [row._replace(params=fitted_params({**row.params, **differing})) for row in alike]
            if differing
            else alike
        )
