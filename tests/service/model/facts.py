"""Commits and runs. A time is a whole level, so that no verdict is a matter of statistics."""

from dataclasses import dataclass, field
from hashlib import sha1

CASES = "abc"
MACHINES = ("cpu", "gpu")
FAULTS = ("wrong", "failed")
BAD = (*FAULTS, "regressed")  # Worst first.
STEP = 1.4  # From one level to the next.
ENOUGH_PAIRS = 8


@dataclass(eq=False)
class Commit:
    number: int
    parent: "Commit | None"
    code: dict  # The level and any fault of each (machine, case).
    date: str | None
    merged: "Commit | None" = None  # The second parent.

    def __post_init__(self):
        self.sha = sha1(str(self.number).encode()).hexdigest()
        self.line = [*(self.parent.line if self.parent else []), self]
        self.parents = [parent for parent in (self.parent, self.merged) if parent]
        self.ancestors = set(self.parents).union(*(parent.ancestors for parent in self.parents))

    def __repr__(self):
        return f"c{self.number}"

    def follows(self, other):
        """By first parents."""
        return other in self.line[:-1]


@dataclass(eq=False)
class Side:
    commit: Commit
    branch: str
    results: dict  # A level, "wrong" or "failed" for each case.
    merge_base: Commit | None = None  # With main, as git would say at the time.


@dataclass(eq=False)
class Run:
    machine: str
    head: Side
    base: Side | None = None
    processes: int = ENOUGH_PAIRS
    group: str | None = None
    shard: int | None = None  # Of two.
    dirty: bool = False
    withdrawn: bool = False
    id: str = field(default="", init=False)


def is_time(result):
    return isinstance(result, int)
