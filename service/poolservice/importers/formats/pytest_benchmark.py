"""pytest-benchmark. Its rounds share a process, so they are samples."""

import json
import re
from typing import Any

from pydantic import BaseModel

from poolservice.fields import Time
from poolservice.importers.drafts import Draft, Origin, Row, lasting_name, typed
from poolservice.importers.json_stream import Record

_NO_COMMIT = ("unversioned", "unknown", "")
# An object's repr differs from run to run if it holds an address.
_UNSTABLE = re.compile(r"UNSERIALIZABLE\[|\bat 0x[0-9a-fA-F]+")


class _Stats(BaseModel):
    median: float | None
    rounds: int | None = None
    data: list[Any] = []


class _Benchmark(BaseModel):
    fullname: str
    params: dict[str, Any] | None = None
    stats: _Stats


class _Commit(BaseModel):
    id: str | None = None
    time: Time | None = None
    dirty: bool = False
    branch: str | None = None


class _Cpu(BaseModel):
    brand_raw: str | None = None
    brand: str | None = None
    count: int | None = None


class _Machine(BaseModel):
    node: str | None = None
    machine: str | None = None
    system: str = ""
    release: str = ""
    python_version: str = ""
    cpu: _Cpu = _Cpu()


class _Report(BaseModel):
    benchmarks: list[_Benchmark]
    commit_info: _Commit = _Commit()
    machine_info: _Machine = _Machine()
    datetime: Time | None = None


def recognises(first: dict[str, Any]) -> bool:
    entries = first.get("benchmarks")
    return isinstance(entries, list) and (
        "machine_info" in first or any(isinstance(entry, dict) and "stats" in entry for entry in entries)
    )


def read(record: Record) -> Draft:
    report = record.checked(_Report)
    commit, machine = report.commit_info, report.machine_info
    cores = f"{machine.cpu.count} cores" if machine.cpu.count else None
    hardware = ", ".join(filter(None, (machine.cpu.brand_raw or machine.cpu.brand or machine.machine, cores)))
    versions = {"python": machine.python_version, "os": f"{machine.system} {machine.release}".strip()}
    origin = Origin(
        commit=None if commit.id in _NO_COMMIT else commit.id,
        time=commit.time or report.datetime,
        # "(detached head)" and "(unknown)" are no branches.
        branch=None if (commit.branch or "").startswith("(") else commit.branch,
        dirty=commit.dirty,
        machine=lasting_name(machine.node, hardware),
        versions={name: text for name, text in versions.items() if text},
    )
    return Draft(record.place, origin, map(_row, report.benchmarks))


def split_id(full_name: str) -> tuple[str, dict[str, Any]]:
    """Split `file.py::test[100k]` into the test's name and its id as an axis."""
    path, mark, test = full_name.partition("::")
    name, _, rest = (test if mark else path).partition("[")
    if not rest.endswith("]"):
        return full_name, {}
    return (f"{path}::{name}" if mark else name), {"id": typed(rest[:-1])}


def _row(benchmark: _Benchmark) -> Row:
    name, by_id = split_id(benchmark.fullname)
    params, stats = benchmark.params or {}, benchmark.stats
    stable = {axis: value for axis, value in params.items() if not _UNSTABLE.search(json.dumps(value))}
    if not params or len(stable) < len(params):
        stable = by_id | stable
    is_whole = len(stats.data) == stats.rounds and all(type(value) in (int, float) for value in stats.data)
    values = stats.data if is_whole and stats.data else [] if stats.median is None else [stats.median]
    return Row(name, values, params=stable, tiebreak=by_id)
