"""Google Benchmark, as JSON or CSV. Its repetitions share a process, so they are samples."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from poolservice.errors import InvalidInput
from poolservice.importers.drafts import Draft, Origin, Row, lasting_name, typed
from poolservice.importers.fitting import cached
from poolservice.importers.json_stream import Record
from poolservice.importers.options import ImportOptions
from poolservice.importers.tables import Table, not_a_number, number_in
from poolservice.importers.units import seconds_per, words_of

_RUN_OPTION = re.compile(r"(repeats|iterations|min_time|min_warmup_time):.*|(real|manual|process)_time")
_NAMED_ARGUMENT = re.compile(r"(\w[\w .-]*):([^:].*)")
_USUAL_AGGREGATES = ("mean", "median", "stddev", "cv")
_FITS = ("BigO", "RMS")
_ABOUT_MACHINE = re.compile(
    r"Running |Run on |CPU Caches:|L\d \w+ \d|Load Average:|\*\*\*WARNING|\d{4}-\d\d-\d\d[T ]\d"
)


class _Cache(BaseModel):
    level: int
    size: int


class _Context(BaseModel):
    date: str = ""
    host_name: str | None = None
    num_cpus: int | None = None
    caches: list[_Cache] = []
    library_version: str | None = None


class Entry(BaseModel):
    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    iterations: float | None = None
    real_time: float | None = None
    time_unit: str = "ns"  # The oldest versions have no other.
    error_occurred: bool = False
    error_message: str | None = None
    skipped: bool = False


class _Report(BaseModel):
    context: _Context = _Context()
    benchmarks: list[Entry]


def recognises(first: dict[str, Any]) -> bool:
    entries = first.get("benchmarks")
    return isinstance(entries, list) and (
        "context" in first or any(isinstance(entry, dict) and "real_time" in entry for entry in entries)
    )


def read(record: Record) -> Draft:
    report = record.checked(_Report)
    return Draft(record.place, _origin(report.context), rows_of(report.benchmarks))


def is_header(cells: list[str]) -> bool:
    return {"name", "iterations", "real_time", "time_unit"} <= set(map(_column_name, cells))


def read_table(table: Table, options: ImportOptions) -> Iterator[Draft]:
    header = list(map(_column_name, table.header))
    times = [index for index, name in enumerate(header) if name in ("real_time", "cpu_time")]
    mark = table.decimal_mark(times, options.decimal)
    entries = []
    for line, cells in table.rows():
        if _ABOUT_MACHINE.match(cells[0]) and not any(cells[index] for index in times[1:]):
            continue  # Another run's output was appended.
        row = dict(zip(header, cells, strict=False))
        time, ending = number_in(row["real_time"], mark), row.get("error_occurred", "").lower()
        if time is None and (row["real_time"] or not ending):
            raise not_a_number(line, "real_time", row["real_time"], mark)
        entry = Entry(
            name=row["name"],
            iterations=number_in(row["iterations"], mark),
            real_time=time,
            time_unit=row["time_unit"],
            error_occurred=ending == "true",
            error_message=row.get("error_message"),
            skipped=ending == "false" and time is None,
        )
        entries.append(entry)

    above = " ".join("".join(table.above).split())
    date, cpus = re.search(r"\d{4}-\d\d-\d\d[T ][\d:+-]+", above), re.search(r"Run on \((\d+) X", above)
    caches = [
        _Cache(level=level, size=int(kib) * 1024)
        for level, kib in re.findall(r"L(\d) \w+ (\d{1,9}) ?K", above)
    ]
    context = _Context(
        date=date[0] if date else "", num_cpus=int(cpus[1][:9]) if cpus else None, caches=caches
    )
    yield Draft("", _origin(context), rows_of(entries))


def rows_of(entries: Sequence[Entry]) -> Iterator[Row]:
    """Yield a row for each repetition; for a case that has only aggregates, one with its median."""
    measured: set[str] = set()
    aggregates: dict[str, dict[str, Entry]] = {}
    for entry, name, aggregate in _classified(entries):
        if aggregate is None:
            measured.add(name)
            yield _row(name, entry)
        elif aggregate not in _FITS:
            aggregates.setdefault(name, {})[aggregate] = entry
    for name, found in aggregates.items():
        if name not in measured:
            typical = found.get("median") or found.get("mean")
            yield _row(name, typical) if typical else Row(name, left_out="no median or mean")


def _classified(entries: Sequence[Entry]) -> Iterable[tuple[Entry, str, str | None]]:
    """Yield each entry, its case's name, and the aggregate that it is, if any."""
    counts = Counter(entry.name for entry in entries)
    last_aggregate = None
    for entry in entries:
        stem, _, suffix = entry.name.rpartition("_")
        if entry.run_type:
            is_aggregate = entry.run_type.strip().lower() == "aggregate"
        else:
            # Only names tell here, and BM_running_mean may be a benchmark of its own.
            is_repeated = counts[stem] > 1 or f"{stem}_stddev" in counts
            is_custom = last_aggregate == (stem, entry.iterations) and entry.iterations is not None
            is_aggregate = suffix in _FITS or (is_repeated and (suffix in _USUAL_AGGREGATES or is_custom))
        last_aggregate = (stem, entry.iterations) if is_aggregate else None
        if is_aggregate:
            yield entry, entry.run_name or stem, entry.aggregate_name or suffix
        else:
            yield entry, entry.run_name or entry.name, None


@cached
def _case(full_name: str) -> Row:
    first, *parts = full_name.strip().split("/")
    names, run_options = [first], []
    params: dict[str, Any] = {}
    for part in parts:
        named = _NAMED_ARGUMENT.fullmatch(part)
        if _RUN_OPTION.fullmatch(part):
            run_options.append(part)
        elif named and named[1] not in params:
            params[named[1]] = typed(named[2])
        elif named or re.fullmatch(r"-?\d+(\.\d+)?[kMG]?", part):
            params[f"arg{len(params)}"] = typed(part)
        else:
            names.append(part)
    return Row(
        "/".join(names), params=params, tiebreak={"options": "/".join(run_options)} if run_options else {}
    )


def _row(full_name: str, entry: Entry) -> Row:
    row = _case(full_name)
    if entry.error_occurred:
        return row._replace(status="failed", error=entry.error_message or "The benchmark reported an error.")
    if entry.skipped:
        return row._replace(left_out="skipped by the tool")
    if seconds_per(entry.time_unit) is None:
        raise InvalidInput(full_name[:100], f"time_unit {entry.time_unit[:40]!r} is not ns, us, ms or s")
    return row._replace(values=[] if entry.real_time is None else [entry.real_time], unit=entry.time_unit)


def _origin(context: _Context) -> Origin:
    # Not the clock rate: it is whatever the CPU ran at in that moment.
    hardware = [f"{context.num_cpus} CPUs"] if context.num_cpus else []
    if last := max(context.caches, key=lambda cache: cache.level, default=None):
        hardware.append(f"L{last.level} {last.size // 1024} KiB")
    time = None
    with suppress(ValueError, OverflowError):  # Old versions wrote the date as the locale has it.
        told = datetime.fromisoformat(context.date)
        time = told.replace(tzinfo=told.tzinfo or UTC).astimezone(UTC)
    return Origin(
        time=time,
        machine=lasting_name(context.host_name, ", ".join(hardware)),
        versions={"benchmark": context.library_version} if context.library_version else {},
    )


def _column_name(cell: str) -> str:
    return "_".join(words_of(cell))
