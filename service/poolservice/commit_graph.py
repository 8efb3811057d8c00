"""Ancestry as far as the runs have told it. Pure: no git, forge or database."""

import heapq
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple


class Node(NamedTuple):
    parents: list[str]
    time: float | None
    subject: str | None


UNKNOWN = Node([], None, None)


class CommitGraph:
    """Walks end at unknown commits, and survive a cycle in what clients sent."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes

    def __getitem__(self, sha: str) -> Node:
        return self.nodes.get(sha, UNKNOWN)

    def first_parents(self, start: str) -> Iterator[str]:
        """Yield `start`, its first parent, and so on."""
        seen = set()
        while start not in seen:
            yield start
            seen.add(start)
            start = next(iter(self[start].parents), start)

    def line_of(self, tips: Iterable[str]) -> set[str]:
        """Return the tips and all their first-parent ancestors."""
        line: set[str] = set()
        for tip in tips:
            for sha in self.first_parents(tip):
                if sha in line:
                    break
                line.add(sha)
        return line

    def ancestors(self, sha: str) -> set[str]:
        """Return every commit that `sha` descends from, through merges too, but never itself."""
        seen, pending = {sha}, [sha]
        while pending:
            parents = set(self[pending.pop()].parents) - seen
            seen |= parents
            pending += parents
        return seen - {sha}

    def merge_base(self, head: str, mainline: Container[str]) -> str | None:
        """Return the newest mainline commit that `head` descends from, through merges too."""
        met, seen, pending = [], {head}, [head]
        while pending:
            sha = pending.pop()
            if sha in mainline:
                met.append(sha)
                continue
            pending += [parent for parent in self[sha].parents if parent not in seen]
            seen.update(self[sha].parents)
        return self.newest_first(met)[0] if len(met) > 1 else next(iter(met), None)

    def newest_first(self, shas: Collection[str]) -> list[str]:
        """Order commits with children before parents. Dates decide only what ancestry leaves open.

        Where they leave it open too, the later in `shas` is the newer.
        """
        arrivals = {sha: place for place, sha in enumerate(shas)}
        children = dict.fromkeys(shas, 0)
        pending = list(children)
        while pending:
            for parent in self[pending.pop()].parents:
                if parent not in children:
                    pending.append(parent)
                children[parent] = children.get(parent, 0) + 1

        def entry(sha: str) -> tuple[float, int, str]:
            time = self[sha].time
            # An undated link between two commits must not hold the older one back.
            return (-float("inf") if time is None else -time, -arrivals.get(sha, len(shas)), sha)

        ready = sorted(entry(sha) for sha, count in children.items() if not count)
        ordered = []
        while ready:
            ordered.append(sha := heapq.heappop(ready)[-1])
            for parent in self[sha].parents:
                children[parent] -= 1
                if not children[parent]:
                    heapq.heappush(ready, entry(parent))
        in_cycles = [sha for sha, count in children.items() if count]
        return [sha for sha in ordered + in_cycles if sha in arrivals]

    def history_of(self, tips: Collection[str]) -> list[str]:
        """Return a branch's first-parent line from its newest tip back, leaving out rewritten commits.

        Where the ancestry has a gap, the line goes on at the next older tip.
        """
        line: list[str] = []
        seen: set[str] = set()
        known = self.line_of(tips)
        ends = known - {parent for sha in known for parent in self[sha].parents[:1]}
        for sha in ends if len(ends) == 1 else self.newest_first(tips):
            stretch = list(takewhile(lambda older: older not in seen, self.first_parents(sha)))
            if stretch and seen.isdisjoint(self[stretch[-1]].parents[:1]):
                line += stretch
            seen.update(stretch)
        return line
