"""What a process remembers of its projects between requests."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from poolservice.recent import Recent
from poolservice.store.records import Project

_ROWS_KEPT = 300_000  # Runs, commits and series, of all projects together.
_LEAST_ROWS = 1000  # What any project counts as.
_COMMITS_IN_TRACKS = 50_000


@dataclass
class ProjectMemory:
    """Lasts for one epoch. Its keys are few and fixed: nothing that a caller chooses may be part of one."""

    epoch: int
    kept: dict[Hashable, Any] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)  # Of each kind.


class Memory:
    """A project is forgotten as a whole, and only to make room for other projects."""

    def __init__(self) -> None:
        self._projects = Recent[ProjectMemory](_ROWS_KEPT)
        # Callers choose where a track starts and how long it is, so tracks crowd out only each other.
        self.tracks = Recent[Any](_COMMITS_IN_TRACKS)

    def of(self, project: Project) -> ProjectMemory:
        found = self._projects.get(project.id)
        if found is None or found.epoch != project.epoch:
            self._projects.put(project.id, found := ProjectMemory(project.epoch), _LEAST_ROWS)
        return found

    def weigh(self, project: Project, **rows: int) -> None:
        """Take note of how much is kept of a project."""
        if (found := self._projects.get(project.id)) and found.epoch == project.epoch:
            found.rows = found.rows | rows
            self._projects.put(project.id, found, _LEAST_ROWS + sum(found.rows.values()))

    def clear(self) -> None:
        self._projects.clear()
        self.tracks.clear()
