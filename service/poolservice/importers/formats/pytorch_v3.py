"""Records for PyTorch's benchmark database, version 3. A record's values count as one process's samples."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from poolservice.fields import Time
from poolservice.importers.drafts import Draft, Origin, Row, grouped, lasting_name, typed
from poolservice.importers.json_stream import Record
from poolservice.importers.units import names_a_time, split_unit, usual_direction, words_of

_UPLOAD_KEYS = {"metric", "benchmark", "schema_version", "workflow_id", "head_sha", "repo"}
# extra_info also holds prose, and what changes with every job. As axes, these would end each series at once.
_NO_AXIS = re.compile(
    r"description|arn|id|uuid|url|link|path|dir|file|sha|commit|hash|version|date|time|timestamp|"
    r"host|hostname|job|attempt|conclusion|status|unit|notes?|comments?|remarks?"
)
_AXIS_CHARS = 80


class _Part(BaseModel):
    name: str | None = None
    extra_info: dict[str, Any] | None = None


class _Benchmark(_Part):
    mode: str | None = None
    dtype: str | None = None


class _Model(_Part):
    backend: str | None = None


class _Metric(_Part):
    name: str
    benchmark_values: list[float | None] = []


class _Runner(BaseModel):
    name: str | None = None
    type: str | None = None
    gpu_info: str | None = None


class _Dependency(BaseModel):
    version: str | None = None
    sha: str | None = None


class _Entry(BaseModel):
    benchmark: _Benchmark = _Benchmark()
    model: _Model = _Model()
    inputs: dict[str, Any] | None = None
    metric: _Metric | None = None
    runners: list[_Runner] | None = None
    dependencies: dict[str, _Dependency] | None = None
    head_sha: str | None = None
    head_branch: str | None = None
    timestamp: Time | None = None
    job_id: int | str | None = None


def recognises(first: dict[str, Any]) -> bool:
    return not _UPLOAD_KEYS.isdisjoint(first) and "value" not in first


def read(records: Iterator[Record], time_unit: str | None) -> Iterator[Draft]:
    return grouped(_row(record.checked(_Entry), time_unit) for record in records)


def _row(entry: _Entry, time_unit: str | None) -> tuple[Origin, Row]:
    benchmark, model, metric = entry.benchmark, entry.model, entry.metric
    details: dict[str, Any] = {}
    for part in (benchmark, model, metric):
        details |= _flattened(part.extra_info or {}) if part else {}
    runner = (entry.runners or [_Runner()])[0]
    versions = {name: found.version or found.sha for name, found in (entry.dependencies or {}).items()}
    origin = Origin(
        commit=entry.head_sha or None,
        branch=(entry.head_branch or "").removeprefix("refs/heads/") or None,
        time=entry.timestamp,
        machine=lasting_name(runner.name, runner.type),
        device=runner.gpu_info or str(details.get("device") or "") or None,
        versions={name: version for name, version in versions.items() if version},
        label=str(entry.job_id or ""),
    )
    if metric is None:
        return origin, Row(model.name or benchmark.name or "a record", left_out="no metric")

    axes = {
        key: value
        for key, value in details.items()
        if not isinstance(value, float)  # More likely a figure that was measured.
        and len(str(value)) <= _AXIS_CHARS
        and not any(map(_NO_AXIS.fullmatch, words_of(key)[-1:]))
    }
    named = {"benchmark": model.name and benchmark.name, "mode": benchmark.mode, "dtype": benchmark.dtype}
    params = axes | _flattened(entry.inputs or {}, "inputs.") | {k: v for k, v in named.items() if v}
    unit = str(details.get("unit") or "") or split_unit(metric.name)[1]
    unit = unit or (time_unit if names_a_time(metric.name) else None)
    return origin, Row(
        model.name or benchmark.name or metric.name,
        [value for value in metric.benchmark_values if value is not None],
        unit or ("count" if "count" in words_of(metric.name) else metric.name),
        params | {"metric": metric.name},
        model.backend,
        guess=usual_direction(metric.name),
        tiebreak={key: value for key, value in details.items() if key not in params},
        role="subject",
    )


def _flattened(info: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in info.items():
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, dict):
            flat |= _flattened(value, prefix if key == "extra_info" else f"{prefix}{key}.")
        elif value not in (None, ""):
            flat[prefix + key] = typed(value) if isinstance(value, str) else value
    return flat
