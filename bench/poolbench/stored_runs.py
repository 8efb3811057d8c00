"""What the database or the server already holds for one machine."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from poolbench.culprits import by_series
from poolbench.destinations import Destination, OnServer, patiently
from poolbench.jobs import Inventory
from poolbench.pairing import Series
from poolservice.alerts.refreshing import refresh
from poolservice.browsing import list_runs
from poolservice.catalog import Catalog, catalog_of
from poolservice.compare.plan import Plan
from poolservice.compare.stored import carry_out, prepare_commits, prepare_group, prepare_run
from poolservice.comparison import Case, Comparison, Revision
from poolservice.errors import NotFound
from poolservice.listings import RunInfo, RunList
from poolservice.run_format import case_key
from poolservice.status.branch import branch_status
from poolservice.status_format import BranchStatus, StandingCase

_PAGE = 1000


class StoredRuns:
    """Answers hold only the inventory's machine, impls and cases."""

    def __init__(self, destination: Destination, project: str, inventory: Inventory) -> None:
        self._destination = destination
        self._project = project
        self._inventory = inventory
        self._where: dict[str, Any] = {"machine": inventory.machine.name, "device": inventory.machine.device}

    def unpaired(self) -> Iterator[RunInfo]:
        """Yield the runs that make up the history, newest first."""
        return (run for run in self.counting() if not run.base)

    def counting(self) -> Iterator[RunInfo]:
        """Yield the runs that feed verdicts, pairs too, newest first."""
        with suppress(NotFound):  # Projects and machines appear with their first run.
            for offset in count(0, _PAGE):
                page = self._list(**self._where, limit=_PAGE, offset=offset)
                yield from (run for run in page.runs if run.counts and not run.withdrawn)
                if offset + _PAGE >= page.total:
                    return

    def compare(self, base: str | None, head: str) -> Comparison:
        query = {"head": head, "base": base, **self._where}
        return self._compare(lambda catalog: prepare_commits(catalog, **query), **query)

    def has_fault(self, sha: str) -> bool:
        cases = self.measured(self.compare(None, sha).cases).values()
        return any(case.verdict in ("wrong", "failed") for case in cases)

    def bad_news(self) -> dict[Series, StandingCase]:
        """Return the worst cases that the default branch's status holds against this machine."""
        return {series: case for series, case in self._all_bad_news().items() if self._inventory.has(*series)}

    def bad_news_elsewhere(self) -> int:
        """Count those of the machine's other cases."""
        return sum(not self._inventory.has(*series) for series in self._all_bad_news())

    def _all_bad_news(self) -> dict[Series, StandingCase]:
        machine = self._inventory.machine
        with suppress(NotFound):
            return {
                (case.impl, case_key(case.name, case.params)): case
                for found in self._status().machines
                if (found.name, found.device) == (machine.name, machine.device)
                for case in found.cases
            }
        return {}

    def of_run(self, run_id: str) -> dict[Series, Case]:
        return self.measured(self._compare(lambda catalog: prepare_run(catalog, run_id), run=run_id).cases)

    def of_group(self, group: str) -> dict[Series, Case]:
        with suppress(NotFound):
            return self.measured(
                self._compare(lambda catalog: prepare_group(catalog, group), group=group).cases
            )
        return {}

    def measured(self, cases: Collection[Case]) -> dict[Series, Case]:
        """Return the cases that the head has."""
        machine = self._inventory.machine
        return {
            (impl, key): case
            for (impl, key), case in by_series(
                [c for c in cases if (c.machine, c.device) == (machine.name, machine.device)]
            ).items()
            if self._inventory.has(impl, key) and case.verdict != "removed"
        }

    @patiently
    def _status(self) -> BranchStatus:
        if isinstance(self._destination, OnServer):
            return self._destination.client.get(BranchStatus, "status", project=self._project)
        refresh(self._destination.store, self._project)  # As a server does before it answers.
        return branch_status(self._destination.store, self._project)

    @patiently
    def _list(self, **query: Any) -> RunList:
        if isinstance(self._destination, OnServer):
            return self._destination.client.get(RunList, "runs", project=self._project, **query)
        return list_runs(self._destination.store, self._project, **query)

    @patiently
    def _compare(self, prepare: Callable[[Catalog], tuple[Revision, list[Plan]]], **query: Any) -> Comparison:
        """`prepare` and `query` put the same question, to a database and to a server."""
        if isinstance(self._destination, OnServer):
            return self._destination.client.get(Comparison, "compare", project=self._project, **query)
        with self._destination.store.reader() as reader:
            catalog = catalog_of(reader, self._project)
            return carry_out(reader, catalog, *prepare(catalog))
