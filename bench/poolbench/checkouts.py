"""Private, cached copies of commits and of the working tree, each built once.

They are plain folders, not git worktrees, so the repository never learns of them.
"""

import fcntl
import hashlib
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from poolbench.contents import VARIABLE_NAME
from poolbench.lab import Lab
from poolbench.toolchain import describe_toolchain
from poolbench.trees import Tree, build, build_commands, build_environment

_KEPT = 20


def check_out(lab: Lab, tree: Tree, python: str = sys.executable) -> Tree:
    workspace = lab.workspace
    contents = workspace.contents(tree.sha)
    survey = lab.survey(python)
    commands = build_commands(lab.impls.values())
    # Without a command there may still be a build: torch compiles extensions when they are first loaded.
    named = {*contents.variables, *re.findall(VARIABLE_NAME, " ".join(commands))}
    toolchain = describe_toolchain(build_environment(python), named)
    recipe = (commands, python, survey["versions"], survey["gpu_name"], toolchain)
    place = (str(workspace.state_folder), str(workspace.root.relative_to(workspace.top)))
    key = hashlib.sha256(repr((recipe, place)).encode()).hexdigest()[:8]
    cache = workspace.state_folder / "checkouts"
    cache.mkdir(exist_ok=True)
    folder = cache / f"{contents.digest[:12]}-{key}"
    built = folder.with_suffix(".built")
    tree = replace(tree, checkout=folder)

    with FileLock(cache / "lock"):
        if not (built.exists() and folder.exists()):
            # Built in place, not moved there, because builds record absolute paths.
            _remove(folder)
            try:
                folder.mkdir()
                contents.write_to(folder)
                build(lab, lab.impls.values(), tree, python)
            except BaseException:
                _remove(folder)
                raise
        built.touch()
        lab.hold(built)
        _prune(cache)
    return tree


def _remove(folder: Path) -> None:
    folder.with_suffix(".built").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _prune(cache: Path) -> None:
    by_last_use = sorted(((stamp.stat().st_mtime, stamp) for stamp in cache.glob("*.built")), reverse=True)
    for _, stamp in by_last_use[_KEPT:]:
        # A run on another device may still be reading it.
        with stamp.open("rb") as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(stamp.with_suffix(""))
