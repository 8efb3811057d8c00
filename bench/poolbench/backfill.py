"""`poolbench run --commits`: measures what a range of commits lacks, and stores each as it is done."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from poolbench.destinations import Destination, deliver
from poolbench.errors import ExitStatus, ToolError, UnusableCode
from poolbench.jobs import Inventory, Measure
from poolbench.progress import say
from poolbench.rigs import Rig
from poolbench.stored_runs import StoredRuns
from poolbench.trees import commit_tree
from poolbench.workspace import Workspace
from poolservice.compare.phrases import counted
from poolservice.run_format import Run


def commits_in(workspace: Workspace, text: str) -> list[str]:
    """Return the first-parent commits of `A..B`, oldest first. As in git, A is not one of them."""
    older, dots, newer = text.partition("..")
    if not (older and dots) or newer.startswith("."):
        raise ToolError(f"--commits: write a range such as v1.2..main or HEAD~20..HEAD, not {text!r}")
    repository = workspace.versioned()
    return repository.line_between(repository.resolve(older), repository.resolve(newer or "HEAD"))[1:]


@dataclass
class Backfill:
    destination: Destination
    shas: Sequence[str]
    peers: Sequence[str]
    processes: int | None
    measured: set[str] = field(default_factory=set)
    broken: set[str] = field(default_factory=set)
    unusable: dict[str, str] = field(default_factory=dict)

    def runs(self, rig: Rig) -> Iterator[Run]:
        """Measure, and yield each run once it is stored."""
        for own_rig, inventory in self._machines(rig):
            yield from self._fill(own_rig, inventory)

    @property
    def status(self) -> ExitStatus:
        return ExitStatus.BROKEN if self.broken else ExitStatus.CLEAN

    def summary(self) -> list[str]:
        had = len(set(self.shas) - self.measured - self.unusable.keys())
        counts = f"{len(self.measured)} measured, {had} already stored, {len(self.unusable)} skipped"
        return [
            f"{counted(len(self.shas), 'commit')}: {counts}.",
            *(f"Skipped {sha[:7]}: {self.unusable[sha]}" for sha in self.shas if sha in self.unusable),
            *(f"{sha[:7]} has a wrong or failed case." for sha in self.shas if sha in self.broken),
        ]

    def _machines(self, rig: Rig) -> list[tuple[Rig, Inventory]]:
        for sha in reversed(self.shas):
            try:
                return rig.by_machine(commit_tree(rig.workspace, sha))
            except UnusableCode as error:
                self._skip(sha, error)
        raise ToolError(f"--commits: no commit can be measured. {self.unusable[self.shas[-1]]}")

    def _fill(self, rig: Rig, inventory: Inventory) -> Iterator[Run]:
        workspace = rig.workspace
        stored = StoredRuns(self.destination, workspace.file.config.project, inventory)
        run_ids = defaultdict(list)
        for found in stored.unpaired():
            run_ids[found.commit.sha].append(found.id)
        for number, sha in enumerate(self.shas, 1):
            had = {key for run_id in run_ids[sha] for _, key in stored.of_run(run_id)}
            if had and stored.has_fault(sha):  # Or resuming would turn a red job green.
                self.broken.add(sha)
            labels = [label for key, label in inventory.labels.items() if key not in had]
            if not labels or sha in self.unusable:
                continue
            say(f"Commit {number} of {len(self.shas)}: {sha[:7]}")
            try:
                runs = rig.measure(
                    Measure(commit_tree(workspace, sha), self.peers, self.processes, labels=labels)
                )
            except UnusableCode as error:
                self._skip(sha, error)
                continue
            deliver(workspace, self.destination, *runs)
            for run in runs:
                self.measured.add(sha)
                if any(result.role == "subject" and result.status != "ok" for result in run.results):
                    self.broken.add(sha)
                yield run

    def _skip(self, sha: str, error: UnusableCode) -> None:
        self.unusable[sha] = str(error).splitlines()[0]
        say(f"Skipping a commit: {self.unusable[sha]}")
