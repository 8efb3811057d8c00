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
    merge_base: "Commit | None" = None  # Only of a pull request's commits.

    def __post_init__(self):
        self.sha = sha1(str(self.number).encode()).hexdigest()
        self.line = [*(self.parent.line if self.parent else []), self]

    def __repr__(self):
        return f"c{self.number}"

    def follows(self, other):
        return other in self.line[:-1]


@dataclass(eq=False)
class Side:
    commit: Commit
    branch: str
    results: dict  # A level, "wrong" or "failed" for each case.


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
