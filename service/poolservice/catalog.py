"""What a project has measured: its runs by machine and commit, and its commit graph."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import dropwhile, islice
from typing import NamedTuple

from poolservice.commit_graph import CommitGraph
from poolservice.comparison import Revision
from poolservice.errors import InvalidInput, NotFound
from poolservice.store.reader import Reader
from poolservice.store.records import Project, StoredMachine, StoredRun

_MIN_SHA_PREFIX = 4
_STATES_KEPT = 4  # Readers that began before the latest upload still need theirs.


class Pair(NamedTuple):
    base: StoredRun
    head: StoredRun


class Catalog:
    """Holds no results. Only runs that count are indexed by commit. Requests share it: never change it."""

    def __init__(
        self, reader: Reader, project: Project, earlier: "Catalog | None", new: list[StoredRun]
    ) -> None:
        """Use `catalog_of`. This adds the `new` runs to an `earlier` state of the project."""
        self.project = project
        self.built = time.monotonic()
        self.machines = {machine.id: machine for machine in reader.machines(project)}
        self.archived: frozenset[int] = earlier.archived if earlier else reader.archived(project)
        self.last_run: StoredRun | None = new[-1] if new else earlier.last_run if earlier else None
        self.runs: dict[str, StoredRun] = dict(earlier.runs) if earlier else {}
        self.base_sides: dict[str, StoredRun] = dict(earlier.base_sides) if earlier else {}
        self.withdrawn: dict[str, StoredRun] = earlier.withdrawn if earlier else {}
        self.by_commit: dict[str, list[StoredRun]] = dict(earlier.by_commit) if earlier else {}
        # Taking turns changes a case's time, so paired runs are only ever compared with their own base.
        self.singles: dict[int, dict[str, list[StoredRun]]] = {
            machine_id: dict(earlier.singles.get(machine_id, {})) if earlier else {}
            for machine_id in self.machines
        }
        # Each branch's commits in the order of their arrival, and whether each was more than a pair's base.
        self._tips: dict[str | None, dict[str, bool]] = dict(earlier._tips) if earlier else {}
        self._forks: set[str] = set(earlier._forks) if earlier else set()
        for branch in {run.branch for run in new}:
            self._tips[branch] = dict(self._tips.get(branch, {}))
        for run in new:
            self._add(run)
        told = reader.commits(project, new[0].id if earlier and new else 0)
        self.graph: CommitGraph = CommitGraph(
            {**earlier.graph.nodes, **told} if earlier else told,
            {sha: runs[0].received for sha, runs in self.by_commit.items()},
        )

    def _add(self, run: StoredRun) -> None:
        if run.withdrawn:
            self.withdrawn.setdefault(run.name, run)
            return
        (self.base_sides if run.side == "base" else self.runs)[run.name] = run
        if run.merge_base and run.side != "base":
            self._forks.add(run.merge_base)
        if run.counts and run.sha:
            # New lists, because the earlier catalog shares the old ones.
            self.by_commit[run.sha] = [*self.by_commit.get(run.sha, ()), run]
            tips = self._tips[run.branch]
            if not tips.get(run.sha):
                tips.pop(run.sha, None)
                tips[run.sha] = run.side != "base"
            if run.side == "single":
                singles = self.singles[run.machine_id]
                singles[run.sha] = [*singles.get(run.sha, ()), run]

    @property
    def default_branch(self) -> str:
        only_master = self._tips.keys() & {"main", "master"} == {"master"}
        return self.project.default_branch or ("master" if only_master else "main")

    @cached_property
    def _default_tips(self) -> list[str]:
        """Imported histories name no branch. They lack parents, or came before the branch's own runs."""
        named, unnamed = self.tips(self.default_branch), self.tips(None)
        if not (named and unnamed):
            return named
        start = min(self.graph[sha].time or -math.inf for sha in named)
        nodes = ((sha, self.graph[sha]) for sha in unnamed)
        return [sha for sha, node in nodes if node.time and (not node.parents or node.time < start)] + named

    @cached_property
    def mainline(self) -> set[str]:
        """The commits known to lie on the default branch's first-parent line."""
        return self.graph.line_of([*self._default_tips, *self._forks])

    @cached_property
    def default_line(self) -> list[str]:
        """The default branch from its newest measured commit back, unmeasured commits included."""
        # A project may name no branches, or have measured only some other one.
        return self._history_of(self._default_tips or self.tips(None) or list(self.by_commit))

    def _history_of(self, tips: Sequence[str]) -> list[str]:
        return self.graph.history_of(
            [sha for sha in tips if self.is_measured(sha)], [sha for sha in tips if not self.is_measured(sha)]
        )

    def is_measured(self, sha: str) -> bool:
        """Whether a commit was measured for its own sake, and not only as the base of some other."""
        return any(run.side != "base" for run in self.by_commit.get(sha, ()))

    @property
    def branches(self) -> list[str]:
        return sorted(branch for branch, tips in self._tips.items() if branch and tips)

    def line(self, head: str | None) -> list[str]:
        """Return the first-parent line back from a SHA or a branch, or else the default one."""
        if head is None or (head == self.default_branch and self._tips.get(head)):
            return self.default_line
        return list(self.lineage(self.resolve(head, "head")))

    def branch_line(self, branch: str) -> list[str]:
        """Return a branch from its newest commit back, or nothing if it has not been measured."""
        if branch == self.default_branch:
            is_another = self.project.default_branch and not (self.tips(branch) or self.tips(None))
            return [] if is_another else self.default_line
        own = self._history_of(self.tips(branch))
        return list(dict.fromkeys([*own, *self.lineage(own[-1])])) if own else []

    def lineage(self, start: str) -> Iterator[str]:
        """Yield `start` and its first parents. Where they are unknown, the default branch goes on by date.

        Other tools' histories name no parents.
        """
        oldest_time = None
        for sha in self.graph.first_parents(start):
            yield sha
            oldest_time = self.graph[sha].time or oldest_time
        if oldest_time is not None and (place := self._places.get(sha)) is not None:
            rest = islice(self.default_line, place + 1, None)
            dates = self.graph.dates
            yield from dropwhile(
                lambda older: not self.graph[older].time or dates.get(older, math.inf) > oldest_time, rest
            )

    @cached_property
    def _places(self) -> dict[str, int]:
        return {sha: place for place, sha in enumerate(self.default_line)}

    def tips(self, branch: str | None) -> list[str]:
        """Return the commits that were measured on a branch."""
        return list(self._tips.get(branch, ()))

    def runs_at(self, machine_id: int, sha: str) -> tuple[StoredRun, ...]:
        """Return all of a machine's runs of a commit, and its side of every pair, oldest first."""
        return tuple(run for run in self.by_commit.get(sha, ()) if run.machine_id == machine_id)

    def paired_sides(self, machine_id: int, sha: str) -> tuple[StoredRun, ...]:
        """Return this commit's side of every paired run, whatever the other side was."""
        return tuple(run for run in self.runs_at(machine_id, sha) if run.side != "single")

    def pairs(self, machine: StoredMachine, sha: str) -> list[Pair]:
        """Return the paired runs that have this commit on either side, oldest first."""
        names = dict.fromkeys(run.name for run in self.paired_sides(machine.id, sha))
        return [Pair(self.base_sides[name], self.runs[name]) for name in names]

    def machines_named(self, name: str | None, device: str | None = None) -> list[StoredMachine]:
        found = [m for m in self.machines.values() if name in (None, m.name) and device in (None, m.device)]
        if not found:
            asked = " with ".join(repr(part) for part in (name, device) if part)
            raise NotFound("machine", f"{asked} has no run in this project")
        return sorted(found, key=lambda machine: (machine.name, machine.device))

    def one_machine(self, name: str | None, device: str | None, place: str) -> StoredMachine:
        found, *others = self.machines_named(name, device)
        if others:
            listed = ", ".join(f"{machine.name} ({machine.device})" for machine in (found, *others[:9]))
            raise InvalidInput(place, f"give a name and a device that mean just one of {listed}")
        return found

    def run(self, run_id: str) -> StoredRun:
        if run_id not in self.runs:
            cause = "was withdrawn" if run_id in self.withdrawn else "is no run of this project"
            raise NotFound("run", f"{run_id!r} {cause}")
        return self.runs[run_id]

    def resolve(self, ref: str, place: str, among: Collection[StoredMachine] | None = None) -> str:
        """Return the commit that a SHA, its first digits or a branch name means.

        A branch means its newest commit that `is_measured`, if possible on one of the machines `among`.
        """
        prefix = ref.lower()
        if prefix in self.graph.nodes:
            return prefix
        if (tips := self.tips(ref)) or (ref == self.default_branch and self.branch_line(ref)):
            line = self.default_line if ref == self.default_branch else self._history_of(tips)
            ids = {machine.id for machine in among or self.machines.values()}
            own = (sha for sha in line if ref == self.default_branch or sha in self._tips[ref])
            runs = ((sha, run) for sha in own for run in self.by_commit.get(sha, ()))
            return next((sha for sha, run in runs if run.machine_id in ids and run.side != "base"), line[0])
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


def catalog_of(reader: Reader, project_name: str) -> Catalog:
    """Return the project as this reader sees it. Only the runs that came since the last call are read."""
    project = reader.project(project_name)
    kept: list[Catalog] = reader.kept(project).get("catalogs", [])
    if same := next((catalog for catalog in kept if catalog.project.stamp == project.stamp), None):
        return same
    for earlier in kept:
        last = earlier.last_run
        since = reader.runs(project, last.id) if last else []
        if since[:1] == [last]:  # Or `earlier` is in truth later than this reader's snapshot.
            catalog = Catalog(reader, project, earlier, since[1:])
            break
        if earlier.built < reader.began:
            reader.forget()  # The database went back in time, so its ids may now mean other things.
            kept = []
    else:
        catalog = Catalog(reader, project, None, reader.runs(project))
    reader.kept(project)["catalogs"] = [catalog, *kept][:_STATES_KEPT]
    reader.memory.weigh(project, runs=len(catalog.runs), commits=len(catalog.graph.nodes))
    return catalog
