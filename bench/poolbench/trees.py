"""A tree of code to measure, and how to build it and import from it."""

import os
import subprocess
import sys
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from poolbench.config import Impl
from poolbench.errors import UnusableCode
from poolbench.git import environment_outside_hooks
from poolbench.lab import Lab
from poolbench.processes import BUILD_LIMIT_S
from poolbench.progress import say
from poolbench.watch import changed_meanwhile
from poolbench.worker.protocol import Source
from poolbench.workspace import Workspace
from poolservice.run_format import Commit

_EXTENSIONS = ".torch_extensions"


@dataclass(frozen=True)
class Tree:
    commit: Commit | None
    dirty: bool
    checkout: Path | None = None  # None is the user's own files, in place.

    @property
    def sha(self) -> str | None:
        """The commit that has exactly these files, if there is one."""
        return self.commit.sha if self.commit and not self.dirty else None

    @property
    def label(self) -> str:
        return self.sha[:7] if self.sha else "the working tree"


def working_tree(workspace: Workspace) -> Tree:
    repository, watch = workspace.repository, workspace.watch
    if repository is None or (sha := repository.find("HEAD")) is None:
        return Tree(None, dirty=False)
    tree = _with_changes(Tree(repository.commit(sha, workspace.default_branch), False), repository.changes())
    watch.require_unchanged()
    return tree


def require_unchanged(lab: Lab, tree: Tree) -> None:
    """Each process imports the tree anew, so an edit would mix the times of two versions. A copy is safe."""
    if not tree.checkout:
        lab.workspace.watch.require_unchanged()


def as_measured(lab: Lab, tree: Tree) -> Tree:
    """A file that appeared during the measuring may be a kernel's own cache, but is no part of the commit."""
    return tree if tree.checkout else _with_changes(tree, lab.workspace.watch.new_files())


def _with_changes(tree: Tree, changes: Sequence[Path]) -> Tree:
    if not (changes and tree.sha):
        return tree
    more = f" and {len(changes) - 1} more" * bool(changes[1:])
    say(f"The working tree differs from {tree.label} in {os.path.relpath(changes[0])}{more}")
    return replace(tree, dirty=True)


def commit_tree(workspace: Workspace, ref: str) -> Tree:
    repository = workspace.versioned()
    return Tree(repository.commit(repository.resolve(ref), workspace.default_branch, ref), dirty=False)


def project_folder(workspace: Workspace, tree: Tree) -> Path:
    """Return the tree's counterpart of the folder that holds `poolbench.toml`."""
    if tree.checkout is None:
        return workspace.root
    return tree.checkout / workspace.root.relative_to(workspace.top)


def source_of(lab: Lab, impl: Impl, tree: Tree, environment: str | None = None) -> Source:
    workspace = lab.workspace
    folder = project_folder(workspace, tree)
    if tree.checkout:
        folder.mkdir(parents=True, exist_ok=True)  # An old commit may not have it yet.
    extensions = tree.checkout / _EXTENSIONS if tree.checkout else None
    if environment and not extensions:
        extensions = workspace.state_folder / "extensions" / f"{zlib.crc32(environment.encode()):08x}"
    # Without a file of its own, a folder's contents are none of our business.
    has_root = workspace.has_file or lab.settings.module not in (None, "torch")
    return Source(
        module=impl.module,
        root=str((folder / impl.path).resolve()) if has_root else None,
        directory=str(folder),
        checkout=str(tree.checkout) if tree.checkout else None,
        sealed_from=str(workspace.top) if tree.checkout else None,
        extensions=str(extensions) if extensions else None,
        helpers=lab.helpers,
    )


def build(lab: Lab, impls: Iterable[Impl], tree: Tree, python: str = sys.executable) -> None:
    folder = project_folder(lab.workspace, tree)
    environment = build_environment(python)
    if tree.checkout:
        folder.mkdir(parents=True, exist_ok=True)
        # A checkout lies inside the user's repository, which git commands in a build must not find.
        environment["GIT_CEILING_DIRECTORIES"] = str(tree.checkout.parent)
        environment["TORCH_EXTENSIONS_DIR"] = str(tree.checkout / _EXTENSIONS)
    for command in build_commands(impls):
        say(f"Building {tree.label}: {command}")
        lab.relay.forget()
        try:
            status = lab.relay.start(["/bin/sh", "-c", command], environment, cwd=folder).wait(BUILD_LIMIT_S)
        except BaseException as error:
            lab.close()  # The build must be gone before its checkout is removed.
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            raise UnusableCode(f"{tree.label} does not build: {error}") from None
        if status:
            message = f"{tree.label} does not build: `{command}` exited with status {status}"
            raise UnusableCode(lab.relay.with_last_words(message))


def build_in_place(lab: Lab, impls: Collection[Impl], tree: Tree) -> Tree:
    """Return the tree as it was built.

    A build may rewrite files that git does not ignore, and an edit during the build looks the same. So then
    it runs again, which takes in the edit. What changes both times is the build's own doing.
    """
    if not build_commands(impls):
        return tree
    repository, watch = lab.workspace.repository, lab.workspace.watch
    watch.require_unchanged()
    build(lab, impls, tree)
    products = set(watch.new_files())
    if not (first := watch.accept_changes()):
        return tree
    say(f"{os.path.relpath(min(first))} changed during the build")
    build(lab, impls, tree)
    second = watch.accept_changes()
    if late := second - first - products:
        raise changed_meanwhile(min(late))
    edited = first - second
    return _with_changes(
        tree, [path for path in (repository.changes() if repository else ()) if path in edited]
    )


def build_environment(python: str) -> dict[str, str]:
    environment = environment_outside_hooks()
    # `python` and `ninja` in the command should be those that go with the torch under test.
    environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment.get("PATH", os.defpath)])
    return environment


def build_commands(impls: Iterable[Impl]) -> list[str]:
    return list(dict.fromkeys(impl.build for impl in impls if impl.build))
