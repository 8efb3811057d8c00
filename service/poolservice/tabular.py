"""Records as tables: a column for each parameter, and CSV in which text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from poolservice.run_format import param_text

PARAM_PREFIX = "params."
Row = Mapping[str, Any]
# What a spreadsheet would compute (full-width signs too), and what `plain_text` would otherwise misread.
_NEEDS_MARK = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]|['\t\r\n]|\Z")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def marked_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _NEEDS_MARK.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def plain_text(cell: str) -> str:
    """Undo `marked_text`."""
    return cell.removeprefix("'")


def param_columns(params: Mapping[str, Any]) -> dict[str, str]:
    return {PARAM_PREFIX + axis: param_text(value) for axis, value in params.items()}


def flatten(record: Row) -> dict[str, Any]:
    """Spread nested objects over columns such as `commit.sha` and `params.dtype`."""
    row: dict[str, Any] = {}
    for key, value in record.items():
        if key == "params":
            row |= param_columns(value)
        elif isinstance(value, dict):
            row |= {f"{key}.{inner}": cell for inner, cell in flatten(value).items()}
        else:
            row[key] = value
    return row


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return lines of CSV. None is an empty cell, and a list is JSON."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def csv_table(records: Iterable[Row], columns: Sequence[str] = ()) -> str:
    """Return a header and a line for each record. `columns` head a table that has no records."""
    rows = list(map(flatten, records))
    header = list(dict.fromkeys(column for row in rows for column in row)) or columns
    return csv_text([header, *(map(row.get, header) for row in rows)])


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return marked_text(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list | tuple | bool):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return value
