"""Records as tables: a column for each parameter, and CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from poolservice.run_format import param_text

PARAM_PREFIX = "params."
Row = Mapping[str, Any]
# What a spreadsheet would compute (full-width signs too), and what `plain_text` would otherwise misread.
_NEEDS_MARK = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]|['\t\r\n]|\Z")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


@lru_cache(maxsize=4096)
def marked_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _NEEDS_MARK.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def plain_text(cell: str) -> str:
    """Undo `marked_text`."""
    return cell.removeprefix("'")


def flatten(record: Row) -> dict[str, Any]:
    """Spread nested objects over columns such as `commit.sha` and `params.dtype`. Parameters come last."""
    row = {}
    for key, value in record.items():
        if type(value) is not dict:
            row[key] = value
        elif key != "params":
            row |= {f"{key}.{inner}": cell for inner, cell in flatten(value).items()}
    for axis, value in record.get("params", {}).items():
        row[PARAM_PREFIX + axis] = value if type(value) in (str, int) else _param_cell(value)
    return row


def _param_cell(value: Any) -> float | str:
    """Numbers stay numbers. As text, each cell is what `param_text` gives."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return param_text(value)


def columns_of(rows: Iterable[Row]) -> list[str]:
    """An object that is null in some rows has only its inner columns."""
    found = dict.fromkeys(column for row in rows for column in row)
    outer = {column.partition(".")[0] for column in found if "." in column}
    return [column for column in found if column not in outer]


def csv_pieces(columns: Sequence[str], batches: Iterable[Iterable[Row]]) -> Iterator[str]:
    """Yield the header, and then the lines of each batch of flat rows. None is empty, and a list is JSON."""
    yield _lines([columns])
    for batch in batches:
        yield _lines(map(row.get, columns) for row in batch)


def _lines(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [write(cell) if (write := _WRITERS.get(type(cell))) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _json_text(value: Any) -> str:
    return to_json(value).decode()


_WRITERS: dict[type, Any] = {
    str: marked_text,
    datetime: datetime.isoformat,
    **dict.fromkeys((bool, list, tuple, dict), _json_text),
}
