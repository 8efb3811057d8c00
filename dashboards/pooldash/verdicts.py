"""Verdicts for lists of commits. A page works out only what is quick, and its script asks for the rest."""

from dataclasses import dataclass
from typing import NamedTuple

from pooldash.subjects import Subject
from pooldash.visit import Scope
from poolservice.compare.cache import Brief
from poolservice.comparison import Revision
from poolservice.store.records import StoredMachine

_RESULTS_PER_PAGE = 4000  # About a tenth of a second.
_LEAST_COST = 400  # Even a comparison of one case reads its history.


@dataclass
class Budget:
    """How many more results a page may read."""

    left: float = _RESULTS_PER_PAGE

    def affords(self, results: int) -> bool:
        """Spend that much, if it is there."""
        if results > self.left:
            return False
        self.left -= max(results, _LEAST_COST)
        return True


class Entry(NamedTuple):
    subject: Subject
    revision: Revision
    machines: list[StoredMachine]
    brief: Brief | None  # None until it has been worked out.


def entry_of(scope: Scope, subject: Subject, budget: Budget) -> Entry:
    head, plans = subject.prepare(scope.catalog)
    brief = scope.comparisons.known_brief(scope.catalog, plans)
    if brief is None and budget.affords(sum(run.result_count for plan in plans for run in plan.head_runs)):
        brief = scope.comparisons.compute_brief(scope.reader, scope.catalog, head, plans)
    return Entry(subject, head, [plan.machine for plan in plans], brief)
