"""Private, cached copies of commits and of the working tree, each built once.

They are plain folders, not git worktrees, so the repository never learns of them.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from poolbench.errors import UnusableCode
from poolbench.git import Repository
from poolbench.lab import Lab
from poolbench.trees import Tree, build, build_commands

_KEPT = 20
_IN_USE_S = 6 * 3600
_SUBMODULE_MODE = "160000"


def check_out(lab: Lab, tree: Tree, python: str = sys.executable) -> Tree:
    repository = lab.workspace.versioned()
    sha = tree.commit.sha if tree.commit and not tree.dirty else None
    files = [] if sha else list(_working_files(repository))
    survey = lab.survey(python)
    recipe = (build_commands(lab.impls.values()), python, survey["versions"], survey["gpu_name"])
    key = hashlib.sha256(repr((recipe, str(lab.workspace.root))).encode()).hexdigest()[:8]
    cache = lab.workspace.state_folder / "checkouts"
    cache.mkdir(exist_ok=True)
    folder = cache / f"{(sha or _digest(repository.root, files))[:12]}-{key}"
    built = folder.with_suffix(".built")
    tree = replace(tree, checkout=folder)

    with FileLock(cache / "lock"):
        if not (built.exists() and folder.exists()):
            # Built in place, not moved there, because builds record absolute paths.
            _remove(folder)
            try:
                folder.mkdir()
                if sha:
                    _export(repository, sha, folder)
                _copy(repository.root, files, folder)
                build(lab, lab.impls.values(), tree, python)
            except BaseException:
                _remove(folder)
                raise
        built.touch()
        _prune(cache)
    return tree


def _export(repository: Repository, sha: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        own_index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        repository.run("read-tree", "--no-recurse-submodules", sha, variables=own_index)
        repository.run("checkout-index", "--all", f"--prefix={folder}/", variables=own_index)
        entries = repository.run("ls-files", "--stage", "-z", variables=own_index).split("\0")
    for entry in entries:
        if entry.startswith(_SUBMODULE_MODE):
            facts, _, path = entry.partition("\t")
            submodule, pinned = Repository(repository.root / path), facts.split()[1]
            if (submodule.root / ".git").exists():
                if not submodule.find(pinned):
                    raise UnusableCode(f"the submodule {path} lacks {pinned[:7]}. Run `git fetch` in it")
                _export(submodule, pinned, folder / path)


def _working_files(repository: Repository) -> Iterator[Path]:
    names = repository.run("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    for path in sorted({repository.root / name for name in names if name}):
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from _working_files(Repository(path))


def _digest(root: Path, files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(path.relative_to(root)) + b"\0%o\0" % path.lstat().st_mode)
        if path.is_symlink():
            digest.update(os.fsencode(path.readlink()))
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _copy(root: Path, files: list[Path], folder: Path) -> None:
    for path in files:
        target = folder / path.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)


def _remove(folder: Path) -> None:
    folder.with_suffix(".built").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _prune(cache: Path) -> None:
    by_last_use = sorted(((stamp.stat().st_mtime, stamp) for stamp in cache.glob("*.built")), reverse=True)
    for last_use, stamp in by_last_use[_KEPT:]:
        if time.time() - last_use > _IN_USE_S:  # A run on another device may still be reading a newer one.
            _remove(stamp.with_suffix(""))
