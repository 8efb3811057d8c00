"""Remember comparisons by the runs they read. Runs never change, so an entry is never out of date."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from poolservice.catalog import Catalog
from poolservice.compare.plan import Plan
from poolservice.compare.stored import carry_out
from poolservice.comparison import Comparison, Outcome, Revision, Verdict
from poolservice.store.reader import Reader

Value = TypeVar("Value")


class Brief(NamedTuple):
    outcome: Outcome
    headline: str
    summary: dict[Verdict, int]


class _Recent(Generic[Value]):
    """A least-recently-used map. Unlike `lru_cache`, it can be asked without computing."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)


class ComparisonCache:
    def __init__(self) -> None:
        self._whole = _Recent[Comparison](2)  # A large one takes tens of megabytes.
        self._briefs = _Recent[Brief](1000)

    def comparison(
        self, reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]
    ) -> Comparison:
        key = (head.model_dump_json(), *plans)
        comparison = self._whole.get(key) or carry_out(reader, catalog, head, plans)
        self._whole.put(key, comparison)
        self._remember(plans, comparison)
        return comparison

    def known_brief(self, plans: Sequence[Plan]) -> Brief | None:
        return self._briefs.get(tuple(plans))

    def compute_brief(self, reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]) -> Brief:
        return self._remember(plans, carry_out(reader, catalog, head, plans))

    def _remember(self, plans: Sequence[Plan], comparison: Comparison) -> Brief:
        brief = Brief(comparison.outcome, comparison.headline, comparison.summary)
        self._briefs.put(tuple(plans), brief)
        return brief
