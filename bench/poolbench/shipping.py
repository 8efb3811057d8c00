"""Takes a workspace to a machine that has neither its files nor its repository."""

import io
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from poolbench.config import ConfigFile
from poolbench.contents import Contents
from poolbench.machine import KnownMachines
from poolbench.workspace import Workspace


@dataclass(frozen=True)
class Archive:
    digest: str
    packed: bytes
    variables: frozenset[str]

    @classmethod
    def of(cls, contents: Contents) -> "Archive":
        buffer = io.BytesIO()
        with tempfile.TemporaryDirectory() as folder:
            contents.write_to(Path(folder))
            with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
                archive.add(folder, arcname=".")
        return cls(contents.digest, buffer.getvalue(), contents.variables)

    def unpack(self, folder: Path) -> None:
        with tarfile.open(fileobj=io.BytesIO(self.packed)) as archive:
            # It holds the code that is about to run, so there is nothing to guard against. Links must stay.
            archive.extraction_filter = lambda member, _path: member
            archive.extractall(folder)


@dataclass(frozen=True)
class Layout:
    """All that a worker must know of a workspace, but for its files."""

    file: ConfigFile
    has_file: bool
    root: Path  # Relative to the top of the repository.
    known_machines: KnownMachines

    @classmethod
    def of(cls, workspace: Workspace) -> "Layout":
        root = workspace.root.relative_to(workspace.top)
        return cls(workspace.file, workspace.has_file, root, workspace.known_machines)


class _Unpacked(Workspace):
    def __init__(self, top: Path, layout: Layout, archives: Mapping[str | None, Archive]) -> None:
        self.repository, self.default_branch = None, None
        self.top, self.root = top, top / layout.root
        self.file, self.has_file = layout.file, layout.has_file
        self.known_machines = layout.known_machines
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.state_folder = (cache / "poolbench").resolve()  # So that later tasks find the builds.
        self.state_folder.mkdir(parents=True, exist_ok=True)
        self._archives = archives

    def contents(self, sha: str | None) -> Contents:
        archive = self._archives[sha]
        return Contents(archive.digest, archive.unpack, archive.variables)


@contextmanager
def unpacked(layout: Layout, archives: Mapping[str | None, Archive]) -> Iterator[Workspace]:
    """`archives` are by commit. That of None is the working tree, which has the references of both sides."""
    with tempfile.TemporaryDirectory(prefix="poolbench-") as folder:
        if None in archives:
            archives[None].unpack(Path(folder))
        yield _Unpacked(Path(folder).resolve(), layout, archives)
