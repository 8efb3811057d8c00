"""Pieces of measuring that one device does by itself, here or on a cluster."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, TypeVar

from poolbench.budget import Budget
from poolbench.cases import Case
from poolbench.checkouts import check_out
from poolbench.comparing import compare_command
from poolbench.contender import Contender
from poolbench.lab import Lab
from poolbench.pairing import Pairing, Series, Variant
from poolbench.running import measure_tree
from poolbench.settings import Shard
from poolbench.shards import split
from poolbench.trees import Tree, source_of
from poolservice.run_format import Machine, Run

Answer_co = TypeVar("Answer_co", covariant=True)


class Job(Protocol[Answer_co]):
    @property
    def trees(self) -> Sequence[Tree]: ...
    def do(self, lab: Lab) -> Answer_co: ...


class Inventory(NamedTuple):
    """What a suite comes to on one kind of machine."""

    machine: Machine
    impls: list[str]
    labels: dict[str, str]  # By each case's key in the store.

    def has(self, impl: str, key: str) -> bool:
        return impl in self.impls and key in self.labels


@dataclass(frozen=True)
class TakeInventory:
    tree: Tree  # A reference may need its build, and only a reference knows its defaults.

    @property
    def trees(self) -> list[Tree]:
        return [self.tree]

    def do(self, lab: Lab) -> Inventory:
        with lab.job(lab.cases):
            name, impl = next(iter(lab.impls.items()))
            source = source_of(lab, impl, check_out(lab, self.tree))
            contender = Contender(lab, name, "subject", source, side=self.tree.label)
            cases = contender.without_default_args(lab.cases)
            contender.retire()
        return Inventory(lab.machine, list(lab.impls), {case.key: case.label for case in cases})


@dataclass(frozen=True)
class Measure:
    """One tree beside torch and its peers. It gives no run if its part has no case."""

    tree: Tree
    peers: Sequence[str] = ()
    processes: int | None = None
    in_place: bool = False
    labels: Collection[str] | None = None
    budget: Budget | None = None
    part: Shard = Shard(1, 1)  # noqa: RUF009 (it is frozen)

    @property
    def trees(self) -> list[Tree]:
        return [] if self.in_place else [self.tree]

    def in_parts(self, count: int) -> list[Self]:
        count = min(count, len(self.labels)) if self.labels else count
        return [replace(self, part=Shard(index + 1, count)) for index in range(count)]

    def do(self, lab: Lab) -> Run | None:
        labels = set(self.labels or ())
        if not (cases := _part([c for c in lab.cases if not labels or c.label in labels], self.part)):
            return None
        with lab.job(cases):
            tree = self.tree if self.in_place else check_out(lab, self.tree)
            return measure_tree(lab, tree, self.peers, self.processes, self.budget)


@dataclass(frozen=True)
class MeasurePair:
    """Two trees taking turns on one device. It gives no run if its part has no case."""

    base: Tree
    head: Tree
    budget_s: float | None = None
    only: Sequence[Series] | None = None
    stop_on_hang: bool = False
    part: Shard = Shard(1, 1)  # noqa: RUF009 (it is frozen)

    @property
    def trees(self) -> list[Tree]:
        return [self.base, self.head]

    def in_parts(self, count: int) -> list[Self]:
        if self.only is None:
            return [replace(self, part=Shard(index + 1, count)) for index in range(count)]
        return [replace(self, only=self.only[index::count]) for index in range(min(count, len(self.only)))]

    def do(self, lab: Lab) -> Run | None:
        if not (cases := _part(lab.cases, self.part)):
            return None
        with lab.job(cases):
            # The head is copied first, as the working tree must stay the same until then.
            head, base = (Variant(check_out(lab, tree)) for tree in (self.head, self.base))
            command = compare_command(self.base, self.head)
            only = None if self.only is None else set(self.only)
            return Pairing(lab, self.budget_s, self.stop_on_hang).measure(base, head, command, only)


def _part(cases: Sequence[Case], part: Shard) -> list[Case]:
    return split(cases, part.count)[part.number - 1]
