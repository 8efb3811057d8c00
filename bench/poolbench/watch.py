"""Notices when the working tree changes under a command, even if the change is undone again."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from poolbench.contents import working_files
from poolbench.errors import ToolError
from poolbench.git import Repository

Stamp = tuple[int, ...] | None


class Watch:
    """It begins when it is made."""

    def __init__(self, repository: Repository | None) -> None:
        self._repository = repository
        self._head = self._read_head()
        self._stamps = {path: _stamp(path) for path in self._files()}
        self._loaded: dict[Path, tuple[Stamp, bytes | None]] = {}

    def add_loaded(self, files: Iterable[str]) -> None:
        """Also watch code that a worker has loaded. Git may ignore it, or there may be no repository."""
        for path in set(map(Path, files)) - self._loaded.keys():
            self._loaded[path] = _stamp(path), _digest(path)
        self._refuse(self._changed_code())

    def require_unchanged(self) -> None:
        if self._read_head() != self._head:
            raise ToolError("HEAD moved while the working tree was in use, so there is no verdict. Run again")
        self._refuse([*self._changed_files(), *self._changed_code()])

    def new_files(self) -> list[Path]:
        return [path for path in self._files() if path not in self._stamps]

    def accept_changes(self) -> set[Path]:
        """Take the files as they are now. Return those that have changed."""
        changed = set(self._changed_files())
        self._stamps = {path: _stamp(path) for path in self._files()}
        return changed

    def _files(self) -> Iterable[Path]:
        return working_files(self._repository) if self._repository else ()

    def _changed_files(self) -> list[Path]:
        return [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]

    def _changed_code(self) -> list[Path]:
        """Here the content decides, because a module may build the same library anew at each import."""
        loaded = self._loaded.items()
        return [path for path, (stamp, digest) in loaded if _stamp(path) != stamp and _digest(path) != digest]

    def _read_head(self) -> tuple[str | None, Stamp]:
        """A switch to another branch and back shows in the file."""
        if self._repository is None:
            return None, None
        file = self._repository.root / self._repository.run("rev-parse", "--git-path", "HEAD")
        return self._repository.find("HEAD"), _stamp(file)

    def _refuse(self, changed: list[Path]) -> None:
        if changed:
            raise changed_meanwhile(changed[0])


def changed_meanwhile(path: Path) -> ToolError:
    return ToolError(
        f"{os.path.relpath(path)} changed while the working tree was in use, so there is no verdict. "
        "Run again. If it is a log or a cache, have git ignore it"
    )


def _stamp(path: Path) -> Stamp:
    """Every write moves the ctime, and nothing can set it back."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _digest(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None
