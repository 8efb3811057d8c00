"""Where a command runs: its repository, its `poolbench.toml`, and the `.poolbench` folder beside that."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from poolbench.config import BUILT_IN_FILE, FILE_NAME, ConfigFile, read_config
from poolbench.contents import Contents, commit_contents, working_contents
from poolbench.errors import ToolError
from poolbench.git import Repository
from poolbench.installed_copies import Packages
from poolbench.machine import KnownMachines
from poolbench.storable import storable_name
from poolbench.watch import Watch
from poolservice.run_format import Side


class Workspace:
    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        self.repository = Repository.around(folder)
        self.top = top = self.repository.root if self.repository else folder
        searched = [place for place in (folder, *folder.parents) if place.is_relative_to(top)]
        found = next((place for place in searched if os.path.lexists(place / FILE_NAME)), None)
        self.has_file = found is not None
        self.root = found or top
        self.known_machines: KnownMachines = {}  # Those of the place where runs go, once it is open.

    @cached_property
    def file(self) -> ConfigFile:
        if self.has_file:
            return read_config(self.root / FILE_NAME, os.path.relpath(self.root / FILE_NAME))
        return read_config(BUILT_IN_FILE, f"the built-in {FILE_NAME}")

    @cached_property
    def default_branch(self) -> str | None:
        guess = self.repository.guess_default_branch() if self.repository else None
        return self.file.config.default_branch or guess

    @cached_property
    def state_folder(self) -> Path:
        folder = self.root / ".poolbench"
        try:
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise ToolError(f"cannot write to {folder}: {error.strerror}") from None
        return folder

    @cached_property
    def watch(self) -> Watch:
        """It begins with the first look at the working tree."""
        return Watch(self.repository)

    @cached_property
    def packages(self) -> Packages | None:
        """Without a file of its own, a folder's contents are none of our business."""
        return Packages(self.repository) if self.repository and self.has_file else None

    def versioned(self) -> Repository:
        """Return the repository, for a command that measures commits."""
        if self.repository is None:
            raise ToolError(f"{self.root} is not in a git repository, so there are no commits to measure")
        if not self.has_file:
            raise ToolError(f"{self.root} has no {FILE_NAME} to say what to measure. Run `poolbench init`")
        return self.repository

    def contents(self, sha: str | None) -> Contents:
        """With no `sha`, take every file of the working tree that git does not ignore."""
        if sha:
            return commit_contents(self.versioned(), sha)
        return working_contents(self.versioned(), self.watch.require_unchanged)

    def provenance(self, *sides: Side | None) -> dict[str, Any]:
        """Return the fields of a run that only the repository knows."""
        default_branch = self.default_branch and storable_name(self.default_branch)
        if self.repository is None:
            return {"default_branch": default_branch}
        shas = [side.commit.sha for side in sides if side and side.commit]
        ancestors = {commit.sha: commit for sha in shas for commit in self.repository.ancestors(sha)}
        return {
            "default_branch": default_branch,
            "repository": self.repository.web_address(),
            "ancestors": list(ancestors.values()),
        }
