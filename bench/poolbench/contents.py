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
from poolbench.outputs import without_outputs

VARIABLE_NAME = "[A-Z][A-Z0-9_]+"
_BUILD_FILES = ("*[Mm]akefile*", "*.mk", "*CMakeLists.txt", "*.cmake", "*setup.py", "*build*.py", "*.sh")
_SUBMODULE_MODE = "160000"


class Contents(NamedTuple):
    digest: str
    write_to: Callable[[Path], None]
    variables: frozenset[str]  # The words of its build files that could name an environment variable.


def commit_contents(repository: Repository, sha: str) -> Contents:
    return Contents(sha, partial(_export, repository, sha), _named_variables(repository, sha))


def working_contents(repository: Repository, require_unchanged: Callable[[], None]) -> Contents:
    """A copy is cached under the digest, so no edit may come between reading and copying."""
    files = list(working_files(repository))
    digest = _digest(repository.root, files)
    require_unchanged()

    def write_to(folder: Path) -> None:
        _copy(repository.root, files, folder)
        require_unchanged()

    return Contents(digest, write_to, _named_variables(repository, None))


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


def working_files(repository: Repository) -> Iterator[Path]:
    """Yield the files that git does not ignore, also those of submodules."""
    tracked, new = (
        {repository.root / name for name in repository.run("ls-files", "-z", *options).split("\0") if name}
        for options in (["--cached"], ["--others", "--exclude-standard"])
    )
    for path in sorted({*tracked, *without_outputs(new)}):
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from working_files(Repository(path))


def _named_variables(repository: Repository, sha: str | None) -> frozenset[str]:
    search = ("grep", "-IhowE", "--no-line-number", "--no-column", "--no-color", VARIABLE_NAME)
    found = repository.ask(*search, sha or "--untracked", "--", *_BUILD_FILES)
    return frozenset((found or "").split())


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
