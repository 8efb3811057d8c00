"""What a project has measured: its runs by machine and commit, and its commit graph."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from poolservice.commit_graph import CommitGraph
from poolservice.comparison import Revision
from poolservice.errors import InvalidInput, NotFound
from poolservice.store.reader import Reader, StoredMachine, StoredRun

_MIN_SHA_PREFIX = 4


class Pair(NamedTuple):
    base: StoredRun
    head: StoredRun


class Catalog:
    """Holds no results. Only runs that count are indexed by commit."""

    def __init__(self, reader: Reader, project: str) -> None:
        self.project = reader.project(project)
        self.machines = {machine.id: machine for machine in reader.machines(self.project)}
        self.graph = CommitGraph(reader.commits(self.project))
        stored = reader.runs(self.project)
        self.runs = {run.name: run for run in stored if run.side != "base"}
        self.base_sides = {run.name: run for run in stored if run.side == "base"}
        self.by_commit: dict[str, list[StoredRun]] = {}
        # Taking turns changes a case's time, so paired runs are only ever compared with their own base.
        self.singles: dict[int, dict[str, list[StoredRun]]] = defaultdict(dict)
        for run in stored:
            if run.counts and run.sha:
                self.by_commit.setdefault(run.sha, []).append(run)
                if run.side == "single":
                    self.singles[run.machine_id].setdefault(run.sha, []).append(run)

    @cached_property
    def default_branch(self) -> str:
        branches = {run.branch for run in self.runs.values()}
        return self.project.default_branch or (
            "master" if branches & {"main", "master"} == {"master"} else "main"
        )

    @cached_property
    def mainline(self) -> set[str]:
        """The commits known to lie on the default branch's first-parent line."""
        forks = (run.merge_base for run in self.runs.values() if run.merge_base)
        return self.graph.line_of([*self.tips(self.default_branch), *forks])

    def tips(self, branch: str | None) -> list[str]:
        """Return the commits that were measured on a branch."""
        return [sha for sha, runs in self.by_commit.items() if any(run.branch == branch for run in runs)]

    def paired_sides(self, machine_id: int, sha: str) -> tuple[StoredRun, ...]:
        """Return this commit's side of every paired run, whatever the other side was."""
        runs = self.by_commit.get(sha, [])
        return tuple(run for run in runs if run.machine_id == machine_id and run.side != "single")

    def pairs(self, machine: StoredMachine, sha: str) -> list[Pair]:
        """Return the paired runs that have this commit on either side, oldest first."""
        names = dict.fromkeys(run.name for run in self.paired_sides(machine.id, sha))
        return [Pair(self.base_sides[name], self.runs[name]) for name in names]

    def machines_named(self, name: str | None) -> list[StoredMachine]:
        found = [machine for machine in self.machines.values() if name in (None, machine.name)]
        if not found:
            raise NotFound("machine", f"{name!r} has no run in this project")
        return sorted(found, key=lambda machine: (machine.name, machine.device))

    def resolve(self, ref: str, place: str) -> str:
        """Return the commit that a SHA, its first digits or a branch name means."""
        prefix = ref.lower()
        if prefix in self.graph.nodes:
            return prefix
        if tips := self.tips(ref):
            return self.graph.newest_first(tips)[0]
        found = [sha for sha in self.graph.nodes if len(prefix) >= _MIN_SHA_PREFIX and sha.startswith(prefix)]
        if len(found) > 1:
            raise InvalidInput(place, f"{ref!r} starts {len(found)} commits; give more digits")
        if not found:
            raise NotFound(place, f"{ref!r} is no commit or branch of this project; has it been measured?")
        return found[0]

    def revision(self, sha: str | None, run: StoredRun | None = None) -> Revision:
        """Describe a commit, or the tree that one run measured."""
        node = self.graph[sha or ""]
        branches = [found.branch for found in ([run] if run else self.by_commit.get(sha or "", []))]
        return Revision(
            sha=sha,
            branch=self.default_branch
            if self.default_branch in branches
            else next(filter(None, branches), None),
            subject=node.subject,
            time=None if node.time is None else datetime.fromtimestamp(node.time, UTC),
            dirty=run.dirty if run else False,
            environment=run.environment if run else None,
        )
