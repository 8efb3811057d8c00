"""Where jobs are done: on this machine's device, or on the devices of a Ray cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar

from poolbench.budget import Budget
from poolbench.errors import ToolError
from poolbench.jobs import Inventory, Job, Measure, MeasurePair, TakeInventory
from poolbench.lab import Lab, open_lab
from poolbench.settings import Settings
from poolbench.trees import Tree
from poolbench.workspace import Workspace
from poolservice.compare.shards import join_runs
from poolservice.run_format import Run

Answer = TypeVar("Answer")


class Rig(ABC):
    def __init__(self, workspace: Workspace, budget: Budget, parts: int) -> None:
        self.workspace = workspace
        self.parts = parts  # So many jobs keep every device busy.
        self._budget = budget

    @abstractmethod
    def by_machine(self, tree: Tree) -> list[tuple["Rig", Inventory]]:
        """Return a rig for each kind of hardware. `tree` must build."""

    @abstractmethod
    def _do(self, jobs: Sequence[Job[Answer]]) -> Iterator[Answer]:
        """Yield each answer as it comes, or raise `OutOfTime`."""

    def runs_of(self, jobs: Sequence[Measure | MeasurePair]) -> Iterator[Run]:
        for run in filter(None, self._do(jobs)):
            self._budget.has_progress = True
            yield run

    def measure(self, job: Measure | MeasurePair) -> list[Run]:
        """Spread a job over the devices. Return a run for each kind of machine that took part."""
        return join_runs(self.runs_of(job.in_parts(self.parts)))


class LocalRig(Rig):
    def __init__(self, lab: Lab, budget: Budget) -> None:
        super().__init__(lab.workspace, budget, parts=1)
        self._lab = lab

    def by_machine(self, tree: Tree) -> list[tuple[Rig, Inventory]]:
        return [(self, inventory) for inventory in self._do([TakeInventory(tree)])]

    def _do(self, jobs: Sequence[Job[Answer]]) -> Iterator[Answer]:
        for job in jobs:
            with self._budget.enforced():
                answer = job.do(self._lab)
            yield answer


@contextmanager
def open_rig(
    workspace: Workspace, settings: Settings, ray: str | None = None, budget: Budget | None = None
) -> Iterator[Rig]:
    if not ray:
        with open_lab(workspace, settings) as lab:
            yield LocalRig(lab, budget or Budget())
        return
    if not find_spec("ray"):
        raise ToolError("--ray needs Ray. Run `pip install 'poolbench[ray]'`")
    from poolbench.cluster import open_cluster

    with open_cluster(ray, workspace, settings, budget or Budget()) as cluster:
        yield cluster
