"""Histories as a table, with a row for each series at each commit."""

from collections.abc import Iterable, Iterator
from typing import Any

from poolservice.history import SeriesHistory
from poolservice.tabular import PARAM_PREFIX, flatten

_OF_SERIES = ("name", "impl", "machine", "device", "unit", "better")
_OF_POINT = ("sha", "commit_time", "subject", "status", "value", "processes", "changed_versions")


def history_columns(axes: Iterable[str]) -> list[str]:
    return [*_OF_SERIES, *_OF_POINT, *(PARAM_PREFIX + axis for axis in dict.fromkeys(axes))]


def history_rows(histories: Iterable[SeriesHistory]) -> Iterator[dict[str, Any]]:
    for series in histories:
        shared = flatten(series.model_dump(include={*_OF_SERIES, "params"}))
        for point in series.points:
            commit = point.commit
            own = (commit.sha, commit.time, commit.subject, point.status, point.value, point.processes)
            yield shared | dict(zip(_OF_POINT, (*own, point.changed_versions), strict=True))
