"""Ancestry as far as the runs have told it. Pure: no git, forge or database."""

import heapq
import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple


class Node(NamedTuple):
    parents: list[str]
    time: float | None
    subject: str | None


UNKNOWN = Node([], None, None)


class CommitGraph:
    """Walks end at unknown commits, and survive a cycle in what clients sent."""

    def __init__(self, nodes: Mapping[str, Node], arrivals: Mapping[str, float]) -> None:
        """`arrivals` says when each measured commit's first run was received, the earliest first."""
        self.nodes = nodes
        self._arrivals = arrivals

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

    @cached_property
    def dates(self) -> dict[str, float]:
        """When each measured commit was made, as far as that can be believed.

        A commit with no date, or with one later than its own arrival, counts as made with the newest commit
        that had arrived before it. And none is older than its ancestors.
        """
        dates, newest = {}, -math.inf
        for sha, arrived in self._arrivals.items():
            time = self[sha].time
            dates[sha] = time if time is not None and time <= arrived else newest
            newest = max(newest, dates[sha])
        for sha in reversed(self._children_first(self._arrivals, lambda _: ())):
            dates[sha] = max(dates.get(one, -math.inf) for one in (sha, *self[sha].parents))
        return dates

    def newest_first(self, shas: Collection[str]) -> list[str]:
        """Order commits with children before parents. Then dates decide, and last the order of arrival."""
        places = {sha: place for place, sha in enumerate(self._arrivals)}

        def age(sha: str) -> tuple[float, ...]:
            return -self.dates.get(sha, math.inf), -places.get(sha, len(places))

        wanted = set(shas)
        return [sha for sha in self._children_first(shas, age) if sha in wanted]

    def _children_first(self, shas: Iterable[str], age: Callable[[str], tuple[float, ...]]) -> list[str]:
        """Return these commits and their ancestors. Of those that may come next, the least `age` does."""
        children = dict.fromkeys(shas, 0)
        pending = list(children)
        while pending:
            for parent in self[pending.pop()].parents:
                if parent not in children:
                    pending.append(parent)
                children[parent] = children.get(parent, 0) + 1
        ready = sorted((age(sha), sha) for sha, count in children.items() if not count)
        ordered = []
        while ready:
            ordered.append(sha := heapq.heappop(ready)[1])
            for parent in self[sha].parents:
                children[parent] -= 1
                if not children[parent]:
                    heapq.heappush(ready, (age(parent), parent))
        in_cycles = [sha for sha, count in children.items() if count]
        return ordered + in_cycles

    def history_of(self, tips: Sequence[str], bases: Sequence[str] = ()) -> list[str]:
        """Return a branch's first-parent line from its newest commit back, leaving out rewritten commits.

        `tips` were measured on the branch, and come in the order of their arrival. Where they fork, the
        branch was rewritten, and the last to arrive stands. `bases` were only the base of some pair: they may
        lengthen the line, but an old pull request cannot bring a dropped commit back.
        Stretches that no known ancestry connects follow each other, the newest first.
        """
        stretches: dict[str, list[str]] = {}  # By their oldest commit.
        for end in self._ends(tips):
            stretch = list(self.first_parents(end))
            stretches[stretch[-1]] = stretch
        measured = {root: stretch[0] for root, stretch in stretches.items()}
        for end in self._ends(bases):
            stretch = list(self.first_parents(end))
            if stretch[-1] not in measured or measured[stretch[-1]] in stretch:
                stretches[stretch[-1]] = stretch
        by_end = {stretch[0]: stretch for stretch in stretches.values()}
        ends = self.newest_first(by_end) if len(by_end) > 1 else by_end
        return list(dict.fromkeys(sha for end in ends for sha in by_end[end]))

    def _ends(self, tips: Sequence[str]) -> list[str]:
        """Return the tips that lie on no other's first-parent line. Any that were merged come first."""
        known = self.line_of(tips)
        followed = {parent for sha in known for parent in self[sha].parents[:1]}
        ends = [sha for sha in tips if sha not in followed] or list(tips[-1:])  # A cycle has no end.
        merged = {parent for sha in known for parent in self[sha].parents[1:]}
        behind = set(self._children_first(merged, lambda _: ())) if ends[1:] else set()
        return sorted(ends, key=lambda sha: sha not in behind)
