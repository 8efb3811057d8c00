"""Gives imported runs what result files lack and git has: parents, dates, subjects and branches."""

from collections.abc import Mapping
from itertools import takewhile

from poolbench.git import Repository
from poolbench.workspace import Workspace
from poolservice import limits
from poolservice.importers.building import ImportedRun, format_of
from poolservice.importers.options import ImportOptions
from poolservice.run_format import Ancestor, Commit

OTHER_BRANCH = "(other)"
_SHAS_PER_CALL = 1000
_SENT_WITH_OTHERS = 100  # Enough for a side branch to reach the default one.
_ALL = 2**31 - 1


class ImportedCommits:
    """Reads the default branch from git at once, however many of its commits were measured."""

    def __init__(
        self, workspace: Workspace, told: Mapping[str, Commit], ref: str | None, options: ImportOptions
    ) -> None:
        """`ref` is what the user called the commit, and the `options` override git."""
        self._repository = repository = workspace.repository
        self._ref = ref
        self._branch = options.branch
        self._known = _known(repository, list(told)) if repository else set()
        self.unknown = [sha for sha, commit in told.items() if sha not in self._known and not commit.parents]
        self._line: list[Ancestor] = []  # The default branch, from its newest measured commit to its oldest.
        self._about_project: dict[str, str] = {}
        self._default_branch = None
        if repository and self._known:
            # Without a file, the workspace would answer for the built-in suites.
            default = workspace.default_branch if workspace.has_file else repository.guess_default_branch()
            self._default_branch = default
            about = {"default_branch": default, "repository": options.repository or repository.web_address()}
            self._about_project = {key: value for key, value in about.items() if value}
            if default and len(self._known) > 1:
                self._line = _measured_stretch(repository, default, self._known)
        self._places = {commit.sha: place for place, commit in enumerate(self._line)}
        self.has_links = "repository" in self._about_project

    def with_ancestry(self, run: ImportedRun) -> ImportedRun:
        told = run.commit
        if told is None or told.parents or format_of(run) is None:
            return run
        if not self._repository or told.sha not in self._known:
            return run.model_copy(update={"commit": self._unknown(told)})
        commit, ancestors = self._describe(self._repository, told.sha)
        branch = commit.branch
        if branch != self._default_branch or branch is None:
            # A commit without a branch could be taken for the default one's.
            branch = told.branch or branch or (self._default_branch and OTHER_BRANCH)
        changes = {
            "commit": commit.model_copy(update={"branch": self._branch or branch}),
            "ancestors": ancestors[: limits.ANCESTORS_PER_RUN],
        }
        return run.model_copy(update=changes | self._about_project)

    def _describe(self, repository: Repository, sha: str) -> tuple[Commit, list[Ancestor]]:
        if len(self._known) == 1:
            return repository.commit(sha, self._default_branch, self._ref), repository.ancestors(sha)[1:]
        place = self._places.get(sha)
        if place is None or place == len(self._line) - 1:
            own, *ancestors = repository.ancestors(sha, _SENT_WITH_OTHERS)
        else:
            # Up to the next measured commit, whose own run goes on from there.
            older = (self._line[at] for at in range(place + 1, len(self._line)))
            own, ancestors = (
                self._line[place],
                list(takewhile(lambda node: node.sha not in self._known, older)),
            )
        return Commit(**own.model_dump(), branch=None if place is None else self._default_branch), ancestors

    def _unknown(self, commit: Commit) -> Commit:
        """A commit from the years that the clone covers, which it lacks, was rebased or squashed away."""
        newest, oldest = (self._line[end].time if self._line else None for end in (0, -1))
        if not commit.branch and commit.time and oldest and newest and oldest < commit.time < newest:
            return commit.model_copy(update={"branch": OTHER_BRANCH})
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
