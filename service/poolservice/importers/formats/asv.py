"""asv's results, version 2: a file for each machine, commit and environment.

A file does not say which of its samples shared a process, so they count as one process's.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from statistics import median
from typing import Any

from pydantic import BaseModel, RootModel

from poolservice import limits
from poolservice.errors import InvalidInput
from poolservice.fields import Time
from poolservice.importers.drafts import Draft, Origin, Row, lasting_name, typed
from poolservice.importers.fitting import fitted_name
from poolservice.importers.json_stream import JsonStream, Record
from poolservice.importers.sources import Source

_UNIT_BY_PREFIX = {"time": "s", "mem": "bytes", "peakmem": "bytes"}
CONFIG_NAME = "asv.conf.json"
VERSION_AXES = ("version", "asv_version")  # The second serves a benchmark that has a parameter `version`.
_VERSION_DIGITS = 8
# The file may hold comments, so it is no JSON.
_REPOSITORY = re.compile(r'"(?:repo|show_commit_url)"\s*:\s*"(https?://[^"]*?)(?:(?:/-)?/commits?/)?"')
_COMMENT = re.compile(r"(?m)^[ \t]*//.*")


class _Description(BaseModel):
    param_names: list[str] = []
    unit: str | None = None
    version: str | None = None


class _Index(RootModel[dict[str, _Description]]):
    pass


class _Columns(BaseModel):
    result: list[float | None] | None = None
    params: list[list[str]] | None = None
    version: str | None = None
    samples: list[list[float | None] | None] | None = None


class _File(BaseModel):
    commit_hash: str
    date: Time | None = None
    env_name: str | None = None
    params: dict[str, Any] = {}
    python: str | None = None
    requirements: dict[str, Any] = {}
    result_columns: list[str]
    results: dict[str, list[Any]]


def recognises(first: dict[str, Any]) -> bool:
    return ("commit_hash" in first and "results" in first) or _is_description(first)


def _is_description(value: Any) -> bool:
    """Whether this is machine.json, benchmarks.json or asv.conf.json, which lie among the results."""
    if not isinstance(value, dict) or not isinstance(value.get("version"), int) or "results" in value:
        return False
    others = (entry for key, entry in value.items() if key != "version")
    return "machine" in value or "repo" in value or all(isinstance(e, dict) and "params" in e for e in others)


def read(records: Iterator[Record], source: Source) -> Iterator[Draft]:
    for record in records:
        if _is_description(record.value):
            continue
        if isinstance(record.value, dict) and record.value.get("version", 2) not in (2, "2"):
            cause = "only version 2 of asv's results can be read. `asv update` converts older ones"
            raise InvalidInput("version", cause)
        file = record.checked(_File)
        index = _index(source)
        remarks = [] if index else ["No benchmarks.json one folder up, so axes are named param1, param2..."]
        benchmarks = {
            name: Record(_place(name), dict(zip(file.result_columns, cells, strict=False))).checked(_Columns)
            for name, cells in file.results.items()
        }
        yield Draft(record.place, _origin(file, benchmarks), _rows(benchmarks, file.env_name, index), remarks)


def at_version(params: Mapping[str, Any], version: str) -> dict[str, Any]:
    return {**params, VERSION_AXES[VERSION_AXES[0] in params]: version}


def without_version(params: Mapping[str, Any], version: str) -> dict[str, Any]:
    return {axis: value for axis, value in params.items() if not (axis in VERSION_AXES and value == version)}


def config_of(source: Source) -> Source | None:
    """Find the asv.conf.json of a result file, which lies in results/MACHINE or .asv/results/MACHINE."""
    return source.above(2, CONFIG_NAME) or source.above(3, CONFIG_NAME)


def repository_in(config: Source) -> str | None:
    with config.path.open("rb") as file:
        text = file.read(limits.BODY_BYTES).decode(errors="replace")
    found = _REPOSITORY.search(_COMMENT.sub("", text))
    return found[1] if found else None


def _place(name: str) -> str:
    return f"results.{name[:100]}"


def _short(version: str | None) -> str:
    return fitted_name((version or "")[:_VERSION_DIGITS])


def _index(source: Source) -> dict[str, _Description]:
    found = source.above(1, "benchmarks.json")
    return _read_index(found, found.path.stat().st_mtime_ns) if found else {}


@lru_cache(1)  # Thousands of files share it.
def _read_index(source: Source, _modified: int) -> dict[str, _Description]:
    try:
        with source.open() as file:
            value = JsonStream(file, source.limits).value()
        if isinstance(value, dict):
            value.pop("version", None)
        return Record("", value).checked(_Index).root
    except InvalidInput as error:
        raise InvalidInput(f"{source.name}: {error.place}", error.cause) from None


def _origin(file: _File, benchmarks: Mapping[str, _Columns]) -> Origin:
    about = {key: str(value) for key, value in file.params.items() if value}
    versions = {**file.requirements, "python": file.python, "os": about.get("os")}
    return Origin(
        commit=file.commit_hash,
        time=file.date,
        machine=lasting_name(about.get("machine"), about.get("cpu")),
        versions={name: str(version) for name, version in versions.items() if version},
        benchmark_versions={
            fitted_name(name): short
            for name, columns in benchmarks.items()
            if (short := _short(columns.version))
        },
    )


def _rows(
    benchmarks: Mapping[str, _Columns], impl: str | None, index: dict[str, _Description]
) -> Iterator[Row]:
    for name, columns in benchmarks.items():
        place = _place(name)
        described = index.get(name) or _Description()
        axes = [list(map(typed, values)) for values in columns.params or ()]
        count = math.prod(map(len, axes))
        if count > limits.RESULTS_PER_RUN:
            raise InvalidInput(place, f"a benchmark may have {limits.RESULTS_PER_RUN:,} combinations")
        if columns.result is not None and len(columns.result) != count:
            raise InvalidInput(place, f"it has {len(columns.result)} results for {count} combinations")

        names = described.param_names
        if not len(names) == len(set(names)) == len(axes):
            names = [f"param{number}" for number in range(1, len(axes) + 1)]
        # The benchmark's code has changed since. asv does not compare across that either.
        is_old = described.version and columns.version and described.version != columns.version
        unit = described.unit or _usual_unit(name)
        for at, combination in enumerate(product(*axes)):
            params = dict(zip(names, combination, strict=True))
            if is_old:
                params = at_version(params, _short(columns.version))
            row = Row(name, (), unit, params, impl, guess="lower")
            value = columns.result[at] if columns.result else None
            if value is None:
                yield row._replace(status="failed", error="asv recorded a failure.")
            elif math.isnan(value):
                yield row._replace(left_out="skipped by the tool")
            else:
                samples = columns.samples[at] if at < len(columns.samples or ()) and columns.samples else None
                yield row._replace(values=_behind(value, samples))


def _behind(value: float, samples: list[float | None] | None) -> list[float]:
    """Return the samples if the value is their median, and else the value."""
    numbers = [sample for sample in samples or () if sample is not None]
    return numbers if numbers and math.isclose(median(numbers), value, rel_tol=1e-6) else [value]


def _usual_unit(name: str) -> str:
    function = name.rpartition(".")[2].lower()
    return next((unit for prefix, unit in _UNIT_BY_PREFIX.items() if function.startswith(prefix)), "unknown")
