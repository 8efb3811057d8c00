"""Tells a file's format from its content, and hands the file to that format's module."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, TextIO, get_args

from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers.choices import FormatName
from poolservice.importers.drafts import Draft
from poolservice.importers.fitting import storable
from poolservice.importers.formats import (
    asv,
    bencher,
    github_action,
    google_benchmark,
    nvbench,
    plain_csv,
    poolbench_csv,
    pytest_benchmark,
    pytorch_v3,
)
from poolservice.importers.json_stream import JsonStream, Record
from poolservice.importers.options import ImportOptions
from poolservice.importers.sources import Source
from poolservice.importers.tables import Table

Reading = tuple[FormatName, Iterator[Draft | Record]]  # A record is one of our own run documents.
_START_CHARS = 4096
_JSON_START = re.compile(r"\s*(\{|\[\s*([\[\]{]|$))")
_KNOWN = f"--format takes {', '.join(get_args(FormatName))}"


def _is_run(first: dict[str, Any]) -> bool:
    return isinstance(first.get("results"), list) and "machine" in first


# The loosest come last.
_RECOGNISERS: dict[FormatName, Callable[[dict[str, Any]], bool]] = {
    "poolbench": _is_run,
    "pytest-benchmark": pytest_benchmark.recognises,
    "nvbench": nvbench.recognises,
    "google-benchmark": google_benchmark.recognises,
    "asv": asv.recognises,
    "bencher": bencher.recognises,
    "pytorch-v3": pytorch_v3.recognises,
    "github-action-benchmark": github_action.recognises,
}
_READERS: dict[FormatName, Callable[[Iterator[Record], Source, ImportOptions], Iterator[Draft | Record]]] = {
    "poolbench": lambda records, _source, _options: records,
    "pytest-benchmark": lambda records, _source, _options: map(pytest_benchmark.read, records),
    "nvbench": lambda records, _source, _options: chain.from_iterable(map(nvbench.read, records)),
    "google-benchmark": lambda records, _source, _options: map(google_benchmark.read, records),
    "asv": lambda records, source, _options: asv.read(records, source),
    "bencher": lambda records, _source, _options: map(bencher.read, records),
    "pytorch-v3": lambda records, _source, options: pytorch_v3.read(records, options.unit),
    "github-action-benchmark": github_action.read_custom,
}


@contextmanager
def reading(source: Source, options: ImportOptions) -> Iterator[Reading]:
    """Open a file. Whatever goes wrong inside the block is reported under the file's name."""
    name = storable(str(source.name))
    try:
        with source.open() as file:
            yield _read(file, source, options)
    except (InvalidInput, TooLarge) as error:
        place = ": ".join(filter(None, (name, storable(error.place))))
        raise type(error)(place, storable(error.cause)) from None
    except UnicodeError:
        raise InvalidInput(name, "this is not text in UTF-8 or UTF-16. Save it as UTF-8") from None
    except csv.Error as error:
        raise InvalidInput(name, f"Invalid CSV: {error}") from None
    except RecursionError:
        raise InvalidInput(name, "it is nested too deeply") from None


def _read(file: TextIO, source: Source, options: ImportOptions) -> Reading:
    start, format = file.read(_START_CHARS), options.format
    file.seek(0)
    if not start.strip():
        raise InvalidInput("", "the file is empty")
    stream = JsonStream(file, source.limits)
    if format in (None, "github-action-benchmark") and github_action.starts_history(start):
        return "github-action-benchmark", github_action.read_history(stream)
    if format in _READERS or (format is None and _JSON_START.match(start)):
        records = stream.records()
        if format is None:
            format, records = _recognise(records)
        return format, _READERS[format](records, source, options)

    if format in (None, "poolbench-csv") and (table := Table.find(source, poolbench_csv.is_header)):
        return "poolbench-csv", poolbench_csv.read(table)
    if format == "poolbench-csv":
        raise InvalidInput("", "no line holds the header that `poolbench export` writes")
    if format != "csv" and (table := Table.find(source, google_benchmark.is_header)):
        return "google-benchmark-csv", google_benchmark.read_table(table, options)
    if format == "google-benchmark-csv":
        raise InvalidInput("", "no line holds the header name,iterations,real_time,cpu_time,time_unit")
    if table := plain_csv.find_table(source, options):
        return "csv", plain_csv.read(table, options)
    begins = start.strip().partition("\n")[0][:60]
    raise InvalidInput(
        "",
        f"the format is unknown. It begins {begins!r}, which is not JSON, and no line is a CSV header with a "
        "name and a value, such as name,time_ms. For other headers give --column HEADER=name and "
        "--column HEADER=value",
    )


def _recognise(records: Iterator[Record]) -> tuple[FormatName, Iterator[Record]]:
    seen = []
    for record in records:
        seen.append(record)
        if record.value != {} or len(seen) == 100:
            break
    first = seen[-1].value if seen else {}
    if first == {}:
        raise InvalidInput("", "it holds no results")
    for format, recognises in _RECOGNISERS.items():
        if isinstance(first, dict) and recognises(first):
            return format, chain(seen, records)
    holds = f"the keys {ascii(list(first)[:6])[:200]}" if isinstance(first, dict) else "no object"
    raise InvalidInput("", f"the format is unknown: this JSON starts with {holds}. {_KNOWN}")
