"""github-action-benchmark: the custom files that it reads, and the history that it keeps in data.js."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from poolservice.fields import Time
from poolservice.importers.drafts import Draft, Origin, Row, typed
from poolservice.importers.formats import google_benchmark, pytest_benchmark
from poolservice.importers.json_stream import JsonStream, Record
from poolservice.importers.options import ImportOptions
from poolservice.importers.sources import Source
from poolservice.run_format import Better

_ASSIGNMENT = re.compile(r"window\.BENCHMARK_DATA\s*=")
_HISTORY_START = re.compile(rf'\s*({_ASSIGNMENT.pattern}|\{{\s*"(lastUpdate|repoUrl|entries)"\s*:)')
_COMMIT_PAGE = re.compile(r"(?P<repository>.+?)/(pull/(?P<pull>[0-9]+)/commits|commit)/[0-9a-fA-F]+")
_DEFAULT_SUITE = "Benchmark"
_CUSTOM_TOOLS: dict[str, Better] = {"biggerisbetter": "higher", "smallerisbetter": "lower"}
_HIGHER_TOOLS = ("pytest", "benchmarkjs")


class _Bench(BaseModel):
    name: str
    value: float | None  # JavaScript writes NaN as null.
    unit: str | None = None


class _Commit(BaseModel):
    id: str
    message: str = ""
    timestamp: Time | None = None
    url: str = ""


class _Entry(BaseModel):
    commit: _Commit
    date: Time | None = None
    tool: str = ""
    benches: list[_Bench]


def recognises(first: dict[str, Any]) -> bool:
    return "name" in first and "value" in first


def starts_history(start: str) -> bool:
    return bool(_HISTORY_START.match(start))


def read_custom(records: Iterator[Record], source: Source, options: ImportOptions) -> Iterator[Draft]:
    # The action is told the direction beside the file, and files are often named after that setting.
    told = next(
        (word for word in _CUSTOM_TOOLS if word in "".join(filter(str.isalpha, source.name.name.lower()))), ""
    )
    benches = (record.checked(_Bench) for record in records)
    rows = (_row(bench, options.unit)._replace(guess=_CUSTOM_TOOLS.get(told)) for bench in benches)
    yield Draft("", Origin(), rows)


def read_history(stream: JsonStream) -> Iterator[Draft]:
    stream.skip(_ASSIGNMENT)
    for key in stream.keys():  # noqa: SIM118 (no dict)
        if key != "entries":
            stream.value()
            continue
        for suite in stream.keys():  # noqa: SIM118
            dated: dict[datetime | None, str] = {}
            for record in stream.items(f"entries.{suite[:100]}"):
                entry = record.checked(_Entry)
                is_tied = dated.setdefault(entry.commit.timestamp, entry.commit.id) != entry.commit.id
                impl = None if suite == _DEFAULT_SUITE else suite
                yield Draft(record.place, _origin(entry, is_tied), _rows(entry, impl))
    stream.skip(re.compile(";"))
    stream.end()


def _origin(entry: _Entry, is_tied: bool) -> Origin:
    commit, page = entry.commit, _COMMIT_PAGE.fullmatch(entry.commit.url[:1000])
    pull = page and page["pull"]
    subject = commit.message.strip().partition("\n")[0]
    return Origin(
        commit=commit.id,
        # For a pull request the action stores its title, and the time when the repository last changed.
        time=(entry.date if pull or is_tied else commit.timestamp) or commit.timestamp or entry.date,
        subject=f"#{pull}: {subject}" if pull else subject or None,
        branch=f"pull/{pull}" if pull else None,
        repository=page["repository"] if page else None,
        label=str(entry.date or ""),
    )


def _rows(entry: _Entry, impl: str | None) -> Iterator[Row]:
    told = _CUSTOM_TOOLS.get(entry.tool.lower().removeprefix("custom"))
    guess: Better = "higher" if entry.tool in _HIGHER_TOOLS else "lower"
    if entry.tool == "googlecpp":  # The action copies every row, aggregates too.
        rows = google_benchmark.rows_of(
            [
                google_benchmark.Entry(name=bench.name, real_time=bench.value, time_unit=bench.unit or "ns")
                for bench in entry.benches
            ]
        )
    else:
        rows = (_with_axes(_row(bench, None), entry.tool) for bench in entry.benches)
    return (row._replace(impl=impl, better=told, guess=guess) for row in rows)


def _row(bench: _Bench, usual_unit: str | None) -> Row:
    # For Go the action once took the rest of the line as the unit: "ns/op\t 0 B/op\t 0 allocs/op".
    unit = (bench.unit or "").strip().partition("\t")[0] or usual_unit or "unknown"
    return Row(bench.name, [] if bench.value is None else [bench.value], unit)


def _with_axes(row: Row, tool: str) -> Row:
    """Take the parameters out of a name, where the tool has a way of writing them."""
    name = row.name
    params: dict[str, Any] = {}
    if tool == "pytest":
        name, params = pytest_benchmark.split_id(name)
    elif tool == "jmh" and name.endswith("} )"):
        stem, _, rest = name.partition(" ( {")
        with suppress(ValueError):
            name, params = (
                stem,
                {axis: typed(str(text)) for axis, text in json.loads("{" + rest[:-2]).items()},
            )
    elif tool == "go":
        stem, dash, metric = name.partition(" - ")
        parts = [part.partition("=") for part in stem.split("/")]
        params = {axis: typed(text) for axis, mark, text in parts[1:] if mark}
        name = (
            "/".join(["".join(parts[0]), *(part for part, mark, _ in parts[1:] if not mark)]) + dash + metric
        )
    return row._replace(name=name, params=params) if params else row
