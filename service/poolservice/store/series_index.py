"""A project's series in memory, so that finding some by their parameters does not read them all."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from threading import Lock

from poolservice.errors import InvalidInput
from poolservice.run_format import param_text
from poolservice.store.records import Series


def parse_params(params: Iterable[str]) -> list[tuple[str, str]]:
    """Split each `AXIS=VALUE`."""
    parts = [param.partition("=") for param in params]
    if malformed := [axis for axis, equals, _ in parts if not equals]:
        raise InvalidInput("param", f"expected AXIS=VALUE, not {malformed[0][:80]!r}")
    return [(axis, value) for axis, _, value in parts]


class SeriesIndex:
    """Only grows. A reader may see series newer than its snapshot, which then have no results."""

    def __init__(self) -> None:
        self.stamp: int | None = None
        self.growing = Lock()
        self.all: list[Series] = []
        self._by_id: dict[int, Series] = {}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_param: dict[str, list[int]] = defaultdict(list)

    def __getitem__(self, series_id: int) -> Series:
        return self._by_id[series_id]

    def add(self, series: Series) -> None:
        self._by_id[series.id] = series
        self._by_name[series.name].append(series.id)
        for axis, value in series.params.items():
            self._by_param[f"{axis}={param_text(value)}"].append(series.id)
        self.all.append(series)

    def find(
        self,
        *,
        machine_ids: Container[int] | None = None,
        name: str | None = None,
        impl: str | None = None,
        params: Sequence[str] = (),
        without: Container[int] = (),
    ) -> list[Series]:
        """Return the matching series, oldest first. `params` are `AXIS=VALUE`."""
        parse_params(params)
        lists = [self._by_param.get(param, []) for param in params]
        if name:
            lists.append(self._by_name.get(name, []))
        lists.sort(key=len)
        ids = lists[0] if lists else None
        for other in lists[1:]:
            ids = [found for found in ids or () if _holds(other, found)]
        return [
            series
            for series in (self.all if ids is None else map(self._by_id.__getitem__, ids))
            if (machine_ids is None or series.machine_id in machine_ids)
            and impl in (None, series.impl)
            and series.id not in without
        ]


def _holds(ascending: Sequence[int], series_id: int) -> bool:
    place = bisect_left(ascending, series_id)
    return place < len(ascending) and ascending[place] == series_id
