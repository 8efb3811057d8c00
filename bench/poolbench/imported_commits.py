"""Gives imported runs what result files lack and git has: parents, dates, subjects and branches."""

from collections.abc import Mapping
from itertools import takewhile

from poolbench.git import Repository
from poolbench.workspace import Workspace
from poolservice import limits
from poolservice.importers.building import format_of
from poolservice.run_format import Ancestor, Commit, Run

UNMERGED = "(unmerged)"
_SHAS_PER_CALL = 1000
_ALL = 2**31 - 1


class ImportedCommits:
    """Asks git a fixed number of questions about the default branch, however many commits were measured."""

    def __init__(
        self, workspace: Workspace, told: Mapping[str, Commit], ref: str | None, branch: str | None
    ) -> None:
        """`ref` is what the user called the commit, and `branch` overrides git's."""
        self._repository = repository = workspace.repository
        self._ref = ref
        self._branch = branch
        self._known = _known(repository, list(told)) if repository else set()
        self.unknown = [sha for sha, commit in told.items() if sha not in self._known and not commit.parents]
        self._described: dict[str, Commit] = {}
        self._line: list[Ancestor] = []  # The default branch, from its newest measured commit to its oldest.
        self._about_project: dict[str, str | None] = {}
        self._default_branch = None
        if repository and self._known:
            # Without a file, the workspace would answer for the built-in suites.
            default = workspace.default_branch if workspace.has_file else repository.guess_default_branch()
            self._default_branch = default
            self._about_project = {"default_branch": default, "repository": repository.web_address()}
            if default and len(self._known) > 1:
                self._line = _measured_stretch(repository, default, self._known)
        self._places = {commit.sha: place for place, commit in enumerate(self._line)}

    def with_ancestry(self, run: Run) -> Run:
        told = run.commit
        if told is None or told.parents or format_of(run) is None:
            return run
        if not self._repository or told.sha not in self._known:
            return run.model_copy(update={"commit": self._unknown(told)})
        if (place := self._places.get(told.sha)) is not None:
            commit = Commit(**self._line[place].model_dump(), branch=self._default_branch)
            # Up to the next measured commit, whose own run goes on from there.
            older = (self._line[at] for at in range(place + 1, len(self._line)))
            ancestors = list(takewhile(lambda node: node.sha not in self._known, older))
            if place == len(self._line) - 1:
                ancestors = self._repository.ancestors(told.sha)[1:]
        else:
            if told.sha not in self._described:
                self._described[told.sha] = self._repository.commit(told.sha, self._default_branch, self._ref)
            commit = self._described[told.sha]
            ancestors = [] if self._line else self._repository.ancestors(told.sha)[1:]
        is_off_line = commit.branch != self._default_branch or commit.merge_base
        branch = (told.branch or commit.branch) if is_off_line else commit.branch
        if branch is None and self._default_branch:
            branch = UNMERGED  # A commit without a branch could be taken for the default one's.
        changes = {
            "commit": commit.model_copy(update={"branch": self._branch or branch}),
            "ancestors": ancestors[: limits.ANCESTORS_PER_RUN],
        }
        return run.model_copy(
            update=changes | {key: value for key, value in self._about_project.items() if value}
        )

    def _unknown(self, commit: Commit) -> Commit:
        """A commit from the years that the clone covers, which it lacks, was rebased or squashed away."""
        newest, oldest = (self._line[end].time if self._line else None for end in (0, -1))
        if not commit.branch and commit.time and oldest and newest and oldest < commit.time < newest:
            return commit.model_copy(update={"branch": UNMERGED})
        return commit


def _known(repository: Repository, shas: list[str]) -> set[str]:
    full = [sha for sha in shas if len(sha) >= 40]  # Any shorter one that git knows has been resolved.
    known: set[str] = set()
    for at in range(0, len(full), _SHAS_PER_CALL):
        known.update(
            repository.run(
                "rev-list", "--no-walk", "--ignore-missing", *full[at : at + _SHAS_PER_CALL], "--"
            ).split()
        )
    return known


def _measured_stretch(repository: Repository, branch: str, measured: set[str]) -> list[Ancestor]:
    """Return the branch's first-parent line between its newest and its oldest measured commit."""
    tips = filter(None, map(repository.find, (f"refs/remotes/origin/{branch}", f"refs/heads/{branch}")))
    lines = [repository.run("rev-list", "--first-parent", tip, "--").split() for tip in tips]
    line = max(lines, key=lambda shas: len(measured.intersection(shas)), default=[])
    places = [place for place, sha in enumerate(line) if sha in measured]
    if not places:
        return []
    stretch = line[places[0] : places[-1] + 1]
    between = repository.ancestors(f"{stretch[-1]}..{stretch[0]}", _ALL)
    described = {commit.sha: commit for commit in (*between, *repository.ancestors(stretch[-1], 1))}
    return [described[sha] for sha in stretch]
