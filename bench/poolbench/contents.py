"""The files of a commit or of the working tree, ready to be written into a folder."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from poolbench.errors import UnusableCode
from poolbench.git import Repository

_SUBMODULE_MODE = "160000"


class Contents(NamedTuple):
    digest: str
    write_to: Callable[[Path], None]


def read_contents(repository: Repository, sha: str | None) -> Contents:
    """With no `sha`, take every file of the working tree that git does not ignore."""
    if sha:
        return Contents(sha, partial(_export, repository, sha))
    files = list(_working_files(repository))
    return Contents(_digest(repository.root, files), partial(_copy, repository.root, files))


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
