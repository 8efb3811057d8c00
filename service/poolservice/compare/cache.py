"""Remember comparisons by the runs they read. Runs never change, so an entry is never out of date."""

from collections.abc import Hashable, Sequence
from threading import Lock
from typing import NamedTuple

from poolservice.catalog import Catalog
from poolservice.compare.plan import Plan
from poolservice.compare.stored import carry_out, whole_of
from poolservice.comparison import Comparison, Outcome, Revision, Verdict
from poolservice.recent import Recent
from poolservice.store.reader import Reader

_CASES_KEPT = 24_000  # Each takes about 1.5 kB.


class Brief(NamedTuple):
    outcome: Outcome
    headline: str
    summary: dict[Verdict, int]
    incomplete: bool


class ComparisonCache:
    """What it returns is shared: copy a comparison before changing it."""

    def __init__(self) -> None:
        self._whole = Recent[Comparison](_CASES_KEPT)
        self._briefs = Recent[Brief](5000)
        # Python computes one at a time anyway. Taking turns bounds the memory, and computes each once.
        self._computing = Lock()

    def comparison(
        self, reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]
    ) -> Comparison:
        key = (head.model_dump_json(), _key(catalog, plans))
        if known := self._whole.get(key):
            return known
        with self._computing:
            comparison = self._whole.get(key) or carry_out(reader, catalog, head, plans)
            self._whole.put(key, comparison, 1 + len(comparison.cases) + len(comparison.peers))
        self._remember(catalog, plans, comparison)
        return comparison

    def known_brief(self, catalog: Catalog, plans: Sequence[Plan]) -> Brief | None:
        return self._briefs.get(_key(catalog, plans))

    def compute_brief(self, reader: Reader, catalog: Catalog, head: Revision, plans: Sequence[Plan]) -> Brief:
        with self._computing:
            return self.known_brief(catalog, plans) or self._remember(
                catalog, plans, carry_out(reader, catalog, head, plans)
            )

    def _remember(self, catalog: Catalog, plans: Sequence[Plan], comparison: Comparison) -> Brief:
        brief = Brief(comparison.outcome, comparison.headline, comparison.summary, comparison.incomplete)
        self._briefs.put(_key(catalog, plans), brief)
        return brief


def _key(catalog: Catalog, plans: Sequence[Plan]) -> Hashable:
    return (catalog.project.epoch, *plans, None, *whole_of(catalog, plans))
