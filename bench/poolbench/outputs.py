"""Tells the files that commands leave in a working tree from those that could change what is measured."""

import os
import re
import sqlite3
import stat
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

# How a run, a list of runs and a comparison begin.
_DOCUMENT = re.compile(
    rb'\[?\{"commit": \{"sha": "\w+", "parents": \[|\{"project":".*","base":(null|\{"sha":)'
)
_SQLITE = b"SQLite format 3\0"
_START_BYTES = 2048


def without_outputs(paths: Iterable[Path]) -> list[Path]:
    """Leave out bytecode, poolbench's own documents and databases, and what this command's output goes to."""
    paths = [path for path in paths if not {"__pycache__", ".poolbench"} & set(path.parts)]
    written = _open_for_writing() if paths else set()
    # Closing any descriptor of an open database would drop SQLite's locks, so those are never read here.
    return [
        path for path in paths if (main := _main_file(path)) not in written and not _is_of_poolbench(main)
    ]


def _main_file(path: Path) -> Path:
    return path.with_name(re.sub(r"(?<=.)(-wal|-shm|-journal|\.lock)$", "", path.name))


def _open_for_writing() -> set[Path]:
    """A shell puts a whole pipeline in one process group, so this finds the file of a `tee` too."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in (process / "fd").iterdir() if os.getpgid(int(process.name)) == os.getpgrp() else ():
                with suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        found.add(link.readlink())
    return found


def _is_of_poolbench(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(OSError, sqlite3.Error):
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
        if not start.startswith(_SQLITE):
            return bool(_DOCUMENT.match(start))
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'run_medians'").fetchone())
    return False
