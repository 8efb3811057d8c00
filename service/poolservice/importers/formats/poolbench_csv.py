"""The CSV of `poolbench export`, back into run documents."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from poolservice.errors import InvalidInput
from poolservice.importers.building import content_id
from poolservice.importers.drafts import typed
from poolservice.importers.json_stream import Record
from poolservice.importers.tables import Table
from poolservice.tabular import PARAM_PREFIX, plain_text

_PLAIN_COLUMNS = (
    "name",
    "impl",
    "unit",
    "better",
    "role",
    "status",
    "error",
    "bytes_moved",
    "peak_memory_bytes",
)
Cells = dict[str, str]  # Only those that are not empty.


def is_header(cells: list[str]) -> bool:
    return {"run", "side", "name", "samples"} <= {cell.lower() for cell in cells}


def read(table: Table) -> Iterator[Record]:
    header = [
        PARAM_PREFIX + name[len(PARAM_PREFIX) :] if name.lower().startswith(PARAM_PREFIX) else name.lower()
        for name in table.header
    ]
    rows = (
        (line, {column: plain_text(cell) for column, cell in zip(header, cells, strict=False) if cell})
        for line, cells in table.rows(trims=False)  # A space is part of a name.
    )
    done = set()
    for key, found in groupby(rows, lambda row: (row[1].get("project"), row[1].get("run"))):
        own = list(found)
        line, first = own[0]
        if key in done:
            raise InvalidInput(f"line {line}", "this run also has rows further up. Sort the rows by `run`")
        done.add(key)
        head, base = (
            [row for row in own if (row[1].get("side") == "base") == wanted] for wanted in (False, True)
        )
        document = _side(head or base) | {
            "project": first.get("project"),
            "group": first.get("group"),
            "machine": {"name": first.get("machine"), "device": first.get("device", "cpu")},
            "base": _side(base) if head and base else None,
        }
        # Not the run's own id: an export may hold only a part of the run.
        document["id"] = content_id(
            "poolbench-csv", [json.dumps([key[1], document], sort_keys=True).encode()]
        )
        yield Record(f"the run at line {line}", document)


def _side(rows: list[tuple[int, Cells]]) -> dict[str, Any]:
    first = rows[0][1]
    commit = {
        "sha": first.get("sha"),
        "parents": first.get("parents", "").split(),
        "branch": first.get("branch"),
        "time": first.get("commit_time"),
    }
    return {
        "commit": commit if commit["sha"] else None,
        "dirty": first.get("dirty", False),
        "environment": first.get("environment"),
        "results": [_result(*row) for row in rows],
    }


def _result(line: int, cells: Cells) -> dict[str, Any]:
    try:
        samples = json.loads(cells.get("samples", "[]"))
    except ValueError:
        raise InvalidInput(
            f"line {line}, column samples", "expected JSON such as [[0.1, 0.2], [0.1]]"
        ) from None
    params = {
        column.removeprefix(PARAM_PREFIX): typed(cell)
        for column, cell in cells.items()
        if column.startswith(PARAM_PREFIX)
    }
    plain = {column: cells[column] for column in _PLAIN_COLUMNS if column in cells}
    return plain | {"params": params, "samples": samples}
