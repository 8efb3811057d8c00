"""The default branch's first-parent line, on which every alert has its place."""

import math
from typing import NamedTuple, Protocol

from poolservice.catalog import Catalog
from poolservice.errors import InvalidInput
from poolservice.store.alerts import Member


class Spanning(Protocol):
    """An alert, a member of one, or a plain `Span`."""

    @property
    def since(self) -> str: ...

    @property
    def sha(self) -> str: ...


class Span(NamedTuple):
    since: str  # The last good commit.
    sha: str  # The first bad one.


class Line:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Until the default branch is measured, the catalog shows some other. That one raises no alerts.
        named = catalog.project.default_branch
        is_measured = not named or catalog.tips(named) or catalog.tips(None)
        self.shas = catalog.default_line[::-1] if is_measured else []  # The oldest first.
        self.positions = {sha: position for position, sha in enumerate(self.shas)}

    def causes(self, change: Spanning) -> range:
        """Return the positions of the commits that may be the cause. None if a force-push dropped it."""
        if (last := self.positions.get(change.sha)) is None:
            return range(0)
        return range(min(self.positions.get(change.since, last) + 1, last), last + 1)

    def overlap(self, one: Spanning, other: Spanning) -> bool:
        first, second = self.causes(one), self.causes(other)
        return max(first.start, second.start) < min(first.stop, second.stop)

    def fixed_at(self, member: Member) -> float:
        return self.positions.get(member.fixed_by or "", math.inf)

    def resolve(self, base: str, head: str) -> Span:
        """Resolve a range of commits, which must lie on the line."""
        catalog = self._catalog
        since, sha = catalog.resolve(base, "base"), catalog.resolve(head, "commit")
        for place, commit in (("base", since), ("commit", sha)):
            if commit not in self.positions:
                raise InvalidInput(
                    place, f"{commit[:7]} is not on the first-parent line of {catalog.default_branch}"
                )
        if self.positions[since] >= self.positions[sha]:
            raise InvalidInput("base", f"{since[:7]} must come before {sha[:7]}")
        return Span(since, sha)
