"""The Bencher Metric Format, versions 0 and 1. Bounds and percentiles are not samples."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, RootModel

from poolservice.importers.drafts import Draft, Origin, Row
from poolservice.importers.json_stream import Record
from poolservice.importers.units import split_unit, usual_direction

# Bencher's own measures. The file holds no units.
_UNITS = {"latency": "ns", "throughput": "ops/s", "build-time": "s", "file-size": "bytes"}


class _Metric(BaseModel):
    value: float | None


class _Measures(RootModel[dict[str, _Metric]]):
    pass


class _Variant(BaseModel):
    parameters: dict[str, Any] = {}
    measures: _Measures


class _Report(RootModel[dict[str, Any]]):
    pass


def recognises(first: dict[str, Any]) -> bool:
    entry = next(iter(first.values()))
    if isinstance(entry, list):
        return any(isinstance(variant, dict) and "measures" in variant for variant in entry)
    return isinstance(entry, dict) and any(isinstance(m, dict) and "value" in m for m in entry.values())


def read(record: Record) -> Draft:
    return Draft(record.place, Origin(), _rows(record.checked(_Report).root))


def _rows(benchmarks: dict[str, Any]) -> Iterator[Row]:
    for name, entry in benchmarks.items():
        if isinstance(entry, list):
            variants = [
                Record(f"{name[:100]}[{at}]", item).checked(_Variant) for at, item in enumerate(entry)
            ]
        else:
            variants = [_Variant(measures=Record(name[:100], entry).checked(_Measures))]
        for variant in variants:
            for measure, metric in variant.measures.root.items():
                slug = "-".join(measure.lower().split())
                stem, unit = split_unit(measure)
                # A name such as "Total Bytes" is its own unit. A time or a rate must be known as one.
                is_bare = unit is None or (stem and usual_direction(unit))
                yield Row(
                    name,
                    [] if metric.value is None else [metric.value],
                    _UNITS.get(slug) or (measure if is_bare or not unit else unit),
                    {**variant.parameters, "measure": slug if slug in _UNITS else measure},
                    guess=usual_direction(measure),
                )
