"""Questions about a repository. Nothing here changes its tree, index, refs or stash."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from poolbench.ci import Job, PullRequest, current_job
from poolbench.errors import ToolError
from poolbench.outputs import without_outputs
from poolbench.storable import storable_name
from poolservice.limits import NAME_CHARS, PARENTS_PER_COMMIT
from poolservice.run_format import Ancestor, Commit

_ANCESTORS_SENT = 500
_END_OF_DATES = datetime(9000, 1, 1, tzinfo=UTC)
_USUAL_DEFAULTS = ("main", "master", "trunk", "develop", "dev")
# A git hook sets these, and they would point every command at the hook's own repository and index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_CI_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://)?(?:[^/]*@)?(?P<host>[a-z0-9][a-z0-9.-]*)"
    r"(?(scheme)(?P<port>:[0-9]+)?/|:/?)(?P<path>[\w.~%+-]+(?:/[\w.~%+-]+)*)",
    re.ASCII | re.IGNORECASE,
)
_FETCH_HISTORY = (
    "This is a shallow clone: run `git fetch --unshallow` "
    "(actions/checkout: `fetch-depth: 0`; GitLab: `GIT_DEPTH: 0`)"
)


def environment_outside_hooks() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}


def _proposed_branch(pull: PullRequest, default_branch: str | None) -> str:
    """A fork's branch may have the name of one of ours, and must not join that one's history."""
    is_own_name = not pull.is_from_fork and pull.source_branch != default_branch
    return pull.source_branch if pull.source_branch and is_own_name else f"pull/{pull.number}"


def _commit_time(seconds: str) -> datetime | None:
    """Git takes any number for a date, and prints nothing for one that it cannot read."""
    is_date = seconds.isdigit() and int(seconds) < _END_OF_DATES.timestamp()
    return datetime.fromtimestamp(int(seconds), UTC) if is_date else None


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        try:
            root = cls(folder).run("rev-parse", "--show-toplevel")
        except ToolError as error:
            if "dubious ownership" in str(error):
                raise
            return None
        return cls(Path(root).resolve())

    def run(self, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
        # Without GIT_OPTIONAL_LOCKS=0 even `git status` rewrites the index.
        environment = environment_outside_hooks() | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.root,
                env={**environment, **(variables or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError as error:
            raise ToolError(f"cannot run git: {error}") from None
        if done.returncode:
            raise ToolError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def find(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def resolve(self, ref: str) -> str:
        if sha := self.find(ref):
            return sha
        if self.find(f"refs/remotes/origin/{ref}"):
            fix = f"Did you mean origin/{ref}?"
        elif self.is_shallow:
            fix = f"{_FETCH_HISTORY}, or fetch it with `git fetch origin REF`"
        else:
            fix = "Check the spelling, or run `git fetch`"
        raise ToolError(f"{ref}: no such commit in {self.root}. {fix}")

    def changes(self) -> list[Path]:
        """Return the files that differ from HEAD, and the new ones that git does not ignore."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
        entries = [
            (line[:2], self.root / line[3:]) for line in self.run("status", *options).split("\0") if line
        ]
        new = without_outputs(path for state, path in entries if state == "??")
        return [*(path for state, path in entries if state != "??"), *self._hidden_changes(), *new]

    def _hidden_changes(self) -> Iterator[Path]:
        """`git status` does not look at files that are marked assume-unchanged or skip-worktree."""
        for line in filter(None, self.run("ls-files", "-z", "-v", "--stage").split("\0")):
            facts, _, name = line.partition("\t")
            mark, _, blob, _ = facts.split()
            is_hidden = (mark.islower() or mark == "S") and not (path := self.root / name).is_symlink()
            if is_hidden and path.is_file() and self.run("hash-object", "--", name) != blob:
                yield path

    def web_address(self) -> str | None:
        """Return the page of the remote `origin` on its forge, without any user name or password."""
        remote = self.ask("remote", "get-url", "origin") or ""
        found = _REMOTE.fullmatch(remote.removesuffix("/").removesuffix(".git"))
        if found is None or len(remote) > NAME_CHARS - len("https://"):
            return None
        is_web = found["scheme"] in ("http", "https")  # An ssh port says nothing of the page's.
        start = (
            f"{found['scheme']}://{found['host']}{found['port'] or ''}"
            if is_web
            else f"https://{found['host']}"
        )
        return f"{start}/{found['path']}"

    def guess_default_branch(self) -> str | None:
        if self._job and self._job.default_branch:
            return self._job.default_branch
        remote = self.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD") or ""
        name = remote.removeprefix("refs/remotes/origin/")
        usual = next((usual for usual in _USUAL_DEFAULTS if self._tips(usual)), None)
        # A clone of a local repository points origin/HEAD at whatever was checked out there.
        is_topic = name not in _USUAL_DEFAULTS and name == self.ask("branch", "--show-current")
        return usual if not name or (is_topic and (usual or self.is_shallow)) else name

    def merge_base(self, sha: str, branch: str | None) -> str:
        """Return where `sha` left `branch`; in a pull request's job, where it left the target branch."""
        if pull := self._pull_request_of(sha):
            branch = pull.target_branch or branch
            if base := self._known_base(sha, pull):
                if self.find(base) is None:
                    raise ToolError(f"the merge-base with {branch} was not fetched. {_FETCH_HISTORY}")
                return base
        if branch is None or not (tips := self._tips(branch)):
            name = branch or "main"
            raise ToolError(
                f"there is no branch {name} to find the merge-base with. Name a BASE, set `default_branch` "
                f"in poolbench.toml, or run `git fetch origin {name}:refs/remotes/origin/{name}`"
                + (f". {_FETCH_HISTORY}" if self.is_shallow else "")
            )
        base = self.ask("merge-base", sha, *tips)
        if self.is_shallow and (base is None or self._has_gap(base, sha)):
            raise ToolError(f"the merge-base with {branch} was not fetched. {_FETCH_HISTORY}")
        if base is None:
            raise ToolError(f"{sha[:7]} and {branch} have no commit in common. Name a BASE")
        return base

    def before(self, sha: str, branch: str | None) -> str:
        """Return what a commit of the default branch is a change to: the last one pushed, or its parent."""
        pushed = self.ask("merge-base", sha, f"refs/remotes/origin/{branch}")
        if pushed and pushed != sha:
            return pushed
        parent = next(iter(self._recorded_parents(sha)), sha)
        if self.find(parent) is None:
            raise ToolError(f"the parent of {sha[:7]} was not fetched. {_FETCH_HISTORY}")
        return parent

    def line_between(self, first: str, last: str) -> list[str]:
        """Return `first`, then the first-parent commits after it up to `last`."""
        if first == last or self.ask("merge-base", "--is-ancestor", first, last) is None:
            fix = _FETCH_HISTORY if self.is_shallow else "Give the older commit first"
            raise ToolError(f"{first[:7]} is not an ancestor of {last[:7]}. {fix}")
        return [first, *self.run("rev-list", "--first-parent", "--reverse", f"{first}..{last}", "--").split()]

    def commit(self, sha: str, default_branch: str | None, ref: str | None = None) -> Commit:
        """Describe a commit. `ref` is what the user called it."""
        branch = self._branch(sha, default_branch, ref)
        fork = None
        if branch != default_branch:
            with suppress(ToolError):
                fork = self.merge_base(sha, default_branch)
        node = self.ancestors(sha, 1)[0].model_dump()
        return Commit(
            **node, branch=branch and storable_name(branch), merge_base=fork if fork != sha else None
        )

    def ancestors(self, sha: str, count: int = _ANCESTORS_SENT) -> list[Ancestor]:
        options = ("--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H%n%P%n%ct%n%s")
        found = []
        for entry in filter(None, self.run("log", *options, f"-{count}", sha, "--").split("\0")):
            own, parents, seconds, subject = entry.split("\n", 3)
            found.append(
                Ancestor(
                    sha=own,
                    parents=(parents.split() or self._recorded_parents(own))[:PARENTS_PER_COMMIT],
                    time=_commit_time(seconds),
                    subject=os.fsencode(subject).decode(errors="replace"),
                )
            )
        return found

    def _branch(self, sha: str, default_branch: str | None, ref: str | None) -> str | None:
        if ref and sha in self._tips(name := ref.removeprefix("origin/")) and name != "HEAD":
            return name
        if pull := self._pull_request_of(sha):
            return _proposed_branch(pull, default_branch)
        if sha == self.find("HEAD"):
            pull = self._job.pull if self._job else None
            told = (
                [_proposed_branch(pull, default_branch)]
                if pull
                else map(os.environ.get, _CI_BRANCH_VARIABLES)
            )
            names = [self.ask("branch", "--show-current"), *told]
            if current := next(filter(None, names), None):
                return current
        for tip in self._tips(default_branch) if default_branch else []:
            if sha in self.run("rev-list", "--first-parent", tip, "--not", f"{sha}^@", "--").split():
                return default_branch
        return None

    @cached_property
    def _job(self) -> Job | None:
        """The CI job, unless it is about some other repository."""
        job = current_job()
        commits = [job.commit, job.pull.head if job.pull else None] if job else []
        return job if any(sha and self.find(sha) for sha in commits) else None

    def _pull_request_of(self, sha: str) -> PullRequest | None:
        pull = self._job.pull if self._job else None
        return pull if pull and sha in (pull.head, pull.merge) else None

    def _known_base(self, sha: str, pull: PullRequest) -> str | None:
        if sha == pull.head:
            return pull.merge_base
        # The forge's merge holds all of its first parent, so only against that is the change the request's.
        parents = self._recorded_parents(sha)
        return parents[0] if len(parents) == 2 else None

    def _tips(self, branch: str) -> list[str]:
        return list(filter(None, map(self.find, (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"))))

    def _recorded_parents(self, sha: str) -> list[str]:
        """At the edge of a shallow clone `git log` shows no parents, but the commit still names them."""
        header = self.run("cat-file", "commit", sha).partition("\n\n")[0]
        return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]

    def _has_gap(self, base: str, sha: str) -> bool:
        """A nearer merge-base may lie behind a commit whose parents were not fetched."""
        edges = self.run("rev-list", "--max-parents=0", f"{base}..{sha}", "--").split()
        return any(map(self._recorded_parents, edges))

    @cached_property
    def is_shallow(self) -> bool:
        return self.run("rev-parse", "--is-shallow-repository") == "true"

    def ask(self, *arguments: str) -> str | None:
        try:
            return self.run(*arguments)
        except ToolError:
            return None
