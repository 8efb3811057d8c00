"""Notices when a worker imports an installed copy of one of the repository's packages.

Such a copy is the same whichever commit is measured, so every comparison would come out unchanged.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from poolbench.git import Repository

_MARK = "__init__.py"
# Workers import these wherever they run, also in poolbench's own repository.
_ALWAYS_INSTALLED = {*sys.stdlib_module_names, "poolbench", "poolservice"}


class Packages:
    """A repository's top-level Python packages, wherever in it they lie."""

    def __init__(self, repository: Repository) -> None:
        self._root = repository.root
        self._folders: defaultdict[str, list[Path]] = defaultdict(list)
        listed = repository.run("ls-files", "-z", "--cached", "--", f"*/{_MARK}").split("\0")
        folders = {Path(name).parent for name in listed if name}
        for folder in sorted(folders):
            if folder.parent not in folders and folder.name not in _ALWAYS_INSTALLED:
                self._folders[folder.name].append(folder)

    def mix_up(self, loaded: Collection[str], checkout: str | None) -> str | None:
        """Say which of a worker's packages came from elsewhere. No `checkout` is the working tree."""
        top = Path(checkout).resolve() if checkout else self._root
        for used in self._namesakes(loaded):
            if checkout and used.resolve().is_relative_to(top):
                continue  # Also what its build made.
            names = [
                os.path.relpath(f, used) for f in loaded if f.startswith(f"{used}/") and f.endswith(".py")
            ]
            found = {folder: list(_alike(used, top / folder, names)) for folder in self._folders[used.name]}
            originals = {folder: alike for folder, alike in found.items() if _is_copy(alike, len(names))}
            # Installing the working tree before each run is fine. One copy cannot serve two commits.
            if originals and (checkout or not any(map(all, originals.values()))):
                folder = next(iter(originals))
                return (
                    f"{used.name} was imported from {used}, and not from the repository's {folder}/. "
                    f"Give the impl a `path` that leads to {folder.parent}/, "
                    "or have its module put that folder first in `sys.path`"
                )
        return None

    def _namesakes(self, loaded: Iterable[str]) -> Iterator[Path]:
        """Yield the loaded top-level packages that are called like one of the repository's."""
        endings = tuple(f"/{name}/{_MARK}" for name in self._folders)
        folders = (Path(file).parent for file in sorted(loaded) if file.endswith(endings))
        return (folder for folder in folders if not (folder.parent / _MARK).exists())


def _alike(used: Path, own: Path, names: Iterable[str]) -> Iterator[bool]:
    """For each file that both packages have, yield whether it is the same."""
    for name in names:
        try:
            yield (used / name).read_bytes() == (own / name).read_bytes()
        except OSError:
            continue


def _is_copy(alike: Collection[bool], loaded: int) -> bool:
    """A folder of kernels called `triton` has only its name in common with that library."""
    return 2 * len(alike) > loaded and (len(alike) > 1 or all(alike))
