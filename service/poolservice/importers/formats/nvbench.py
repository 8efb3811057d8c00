"""NVBench, in the layouts from before and after its JSON version 1. A state has one value: its mean."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from poolservice.errors import InvalidInput
from poolservice.importers.drafts import Draft, Origin, Row, grouped, typed
from poolservice.importers.json_stream import Record

_TIME_TAGS = ("nv/cold/time/gpu/mean", "Average GPU Time (Cold)", "nv/cpu_only/time/cpu/mean")
_BANDWIDTH_TAGS = ("nv/cold/bw/global/bytes_per_second", "Average Global Memory Throughput")
_NO_DEVICE = (None, -1)


def _as_list(key: str) -> BeforeValidator:
    """The old layout has maps where the new one has lists, whose items hold the map's key."""

    def convert(items: Any) -> Any:
        if isinstance(items, dict):
            return [{key: name, **item} if isinstance(item, dict) else item for name, item in items.items()]
        return [] if items is None else items

    return BeforeValidator(convert)


class _Value(BaseModel):
    name: str = "value"
    type: str = "string"
    value: str | float | None = None

    def typed(self) -> Any:
        if self.type == "float64" and math.isfinite(number := self.number()):
            return typed(f"{number:.15g}")  # 0.00030000000000000003 was typed as 0.0003.
        return typed(self.value) if self.type == "int64" and isinstance(self.value, str) else self.value

    def number(self) -> float:
        try:
            return math.nan if self.value is None else float(self.value)
        except ValueError:
            raise InvalidInput(self.name[:40], f"{str(self.value)[:40]!r} is not a number") from None


class _Summary(BaseModel):
    tag: str
    value: _Value | None = None
    data: list[_Value] | None = None


class _State(BaseModel):
    device: int | None = None
    axis_values: Annotated[list[_Value], _as_list("name")] = []
    summaries: Annotated[list[_Summary], _as_list("tag")] = []
    is_skipped: bool = False
    skip_reason: str = ""

    def figure(self, tags: tuple[str, ...]) -> float | None:
        by_tag = {summary.tag: [summary.value, *(summary.data or ())] for summary in self.summaries}
        values = (value for tag in tags for value in by_tag.get(tag, ()) if value and value.name == "value")
        return next((value.number() for value in values), None)


class _Benchmark(BaseModel):
    name: str
    states: Annotated[list[_State], _as_list("name")] = []


class _Device(BaseModel):
    id: int
    name: str


class _Report(BaseModel):
    devices: Annotated[list[_Device], _as_list("id")] = []
    benchmarks: Annotated[list[_Benchmark], _as_list("name")]


def recognises(first: dict[str, Any]) -> bool:
    return "devices" in first and "benchmarks" in first


def read(record: Record) -> Iterator[Draft]:
    report = record.checked(_Report)
    # The file names no host, and its git_sha is NVBench's own.
    origins = {device.id: Origin(machine=device.name, device=device.name) for device in report.devices}

    def rows() -> Iterator[tuple[Origin, Row]]:
        for benchmark in report.benchmarks:
            for state in benchmark.states:
                if state.device not in origins and state.device not in _NO_DEVICE:
                    raise InvalidInput(benchmark.name[:100], f"device {state.device} is not in `devices`")
                origin = Origin() if state.device is None else origins.get(state.device, Origin())
                yield origin, _row(benchmark.name, state)

    return grouped(rows())


def _row(name: str, state: _State) -> Row:
    row = Row(name, params={axis.name: axis.typed() for axis in state.axis_values})
    if state.is_skipped:
        # NVBench catches what a benchmark throws, and calls that a skip too.
        if state.skip_reason.startswith("Unexpected error"):
            return row._replace(status="failed", error=state.skip_reason)
        return row._replace(left_out="skipped by the tool")
    seconds = state.figure(_TIME_TAGS)
    if seconds is None:
        return row._replace(left_out="no cold GPU time or CPU-only time")
    moved = seconds * (state.figure(_BANDWIDTH_TAGS) or 0)
    return row._replace(values=[seconds], bytes_moved=round(moved) if 1 <= moved < 2**62 else None)
