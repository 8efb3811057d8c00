"""What each column of a plain CSV file holds, told from its header."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poolservice.errors import InvalidInput
from poolservice.importers.units import is_rate, seconds_per, split_unit, words_of

# Of several columns for one role, the one that is named first here takes it. The others are axes.
_HEADERS = {
    "name": "name benchmark_name benchmark bench test_name test case op operation kernel function model",
    "impl": "impl implementation backend",
    "unit": "unit units time_unit",
    "metric": "metric measure",
    "better": "better direction",
    "higher_is_better": "higher_is_better bigger_is_better",
    "lower_is_better": "lower_is_better smaller_is_better",
    "status": "status",
    "error": "error error_message",
    "process": "process pid",
    "commit": "commit commit_sha commit_hash commit_id sha git_sha git_commit git_hash revision",
    "date": "commit_time commit_date timestamp datetime date",
    "branch": "branch",
    "machine": "machine hostname host",
    "device": "device gpu",
    "project": "project",
}
ROLES = (*_HEADERS, "value", "axis", "ignore")
# Of several columns for one quantity, the best is taken. The others would count it twice.
_TYPICAL = ("median", "p50", "", "mean", "avg", "average", "min")
_STATISTIC = re.compile(
    r"(?<![a-z0-9])(median|mean|avg|average|min|max|p\d\d+|std|stddev|stdev|sem|cv|iqr|mad|variance"
    r"|(?<=score )error)(?![a-z0-9])",
    re.IGNORECASE,
)
_PLAIN_VALUES = {
    "value",
    "time",
    "duration",
    "elapsed",
    "latency",
    "runtime",
    "real",
    "wall",
    "result",
    "run",
}
_MEASURES = {
    "time",
    "latency",
    "duration",
    "throughput",
    "bandwidth",
    "speedup",
    "score",
    "accuracy",
    "memory",
}
_MEASURES |= {"mem", "rss", "peak", "cycles", "instructions", "allocations", "allocs"}
_SETTINGS = {"timeout", "limit", "budget", "interval", "format", "steps", "type", "mode"}
_NOT_USED = re.compile(
    r"|notes?|comments?|remarks?|description|subject|message|extra|std_dev|outliers|sample|iteration|round|"
    r"run|run_id|job_id|rep|repeat|repetition|trial|index|unnamed_\d+"
)
# These may say how a case was measured, or which case it is.
_DOUBTFUL = {
    "description",
    "extra",
    "samples",
    "iterations",
    "iters",
    "rounds",
    "runs",
    "reps",
    "repeats",
    "repetitions",
    "trials",
    "range",
}


class Value(NamedTuple):
    column: int
    unit: str | None
    metric: str | None  # None for a column that is simply the value.


class Columns(NamedTuple):
    roles: dict[str, int]
    values: list[Value]
    axes: dict[str, int]
    statistics: list[int]  # Numbers that are not stored.
    unused: list[int]
    doubtful: list[int]  # Unused ones that may tell two cases apart.
    rivals: list[tuple[int, int]]  # A value's column, and another that could as well be the value.
    told: set[int]


def told_roles(rules: Sequence[str]) -> dict[str, str]:
    told = {}
    for rule in rules:
        header, _, role = rule.rpartition("=")
        if role not in ROLES:
            raise InvalidInput("--column", f"write HEADER=ROLE, where ROLE is one of {', '.join(ROLES)}")
        told[key_of(header)] = role
    return told


def columns_of(header: Sequence[str], told: Mapping[str, str]) -> Columns:
    keys = list(map(key_of, header))
    given = {column: told[key] for column, key in enumerate(keys) if key in told}
    roles = {role: column for column, role in given.items() if role in _HEADERS}
    for role, names in _HEADERS.items():
        found = (keys.index(name) for name in names.split() if name in keys and name not in told)
        if role not in roles and (column := next(found, None)) is not None:
            roles[role] = column

    columns = Columns(roles, [], {}, [], [], [], [], set(given))
    quantities: dict[str | None, list[tuple[int, Value]]] = {}
    for column, key in enumerate(keys):
        if column in roles.values():
            continue
        use = given.get(column)
        rank, value = _quantity(column, header[column], is_told=use == "value")
        if use == "ignore" or (use is None and _is_unused(key)):
            columns.unused.append(column)
            if use is None and (key in _DOUBTFUL or (column and not key)):  # pandas' index comes first.
                columns.doubtful.append(column)
        elif use == "axis" or value is None:
            columns.axes[key or f"column{column + 1}"] = column
        elif rank is None:
            columns.statistics.append(column)
        else:
            quantities.setdefault(value.metric, []).append((rank, value))
    for ranked in quantities.values():
        best, *others = (value for _, value in sorted(ranked, key=lambda pair: _preference(pair, keys)))
        columns.values.append(best)
        columns.statistics.extend(other.column for other in others)
        for other in others:
            if _STATISTIC.search(header[other.column]) or _is_twin(header, best, other):
                continue
            columns.doubtful.append(other.column)
            is_clear = best.column in given or keys[best.column] == "value"
            if other.unit and not is_clear and not _STATISTIC.search(header[best.column]):
                columns.rivals.append((best.column, other.column))
    if len(columns.values) == 1 and columns.values[0].column in given:
        columns.values[0] = columns.values[0]._replace(metric=None)
    return columns


def key_of(header: str) -> str:
    return "_".join(words_of(header))


def _is_unused(key: str) -> bool:
    return bool(_NOT_USED.fullmatch(key)) or key in _DOUBTFUL or key in _HEADERS["date"].split()


def _is_twin(header: Sequence[str], one: Value, other: Value) -> bool:
    """Whether two columns hold one quantity in two units, as time_ms and time_us do."""
    stems = {key_of(split_unit(header[value.column])[0]) for value in (one, other)}
    return bool(one.unit and other.unit) and len(stems) == 1


def _preference(ranked: tuple[int, Value], keys: Sequence[str]) -> tuple[int, bool, bool, str]:
    """Beside `value` or `time_ms`, a bare `time` is more likely a date."""
    rank, value = ranked
    return rank, keys[value.column] != "value", value.unit is None, keys[value.column]


def _quantity(column: int, header: str, *, is_told: bool) -> tuple[int | None, Value | None]:
    """Return the value that a column holds, if any, and its rank among the statistics of that value."""
    statistic = "_".join(_STATISTIC.findall(header)).lower()
    label = _STATISTIC.sub("", header).replace("()", "").strip(" _.-")
    stem, unit = split_unit("seconds" if statistic and label.lower() == "s" else label)
    words = set(words_of(stem))
    is_timed = bool(unit and (seconds_per(unit) or is_rate(unit)))
    is_plain = words <= _PLAIN_VALUES and bool(words or statistic or is_timed)  # A bare "bytes" is a size.
    is_measure = (is_timed or words & _MEASURES) and not words & _SETTINGS
    if not (is_told or is_plain or is_measure):
        return None, None
    metric = None if is_plain else key_of(stem) or None
    if unit and not words and not seconds_per(unit):
        metric = unit.lower()  # Such as "GB/s".
    rank = -1 if is_told else _TYPICAL.index(statistic) if statistic in _TYPICAL else None
    return rank, Value(column, unit, metric)
