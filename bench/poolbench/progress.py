"""Everything that goes to stderr: a bar on a terminal, plain lines in a log."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_REFRESH_S = 0.2
_WORKFLOW_COMMAND = re.compile(r"##(?=\[)|(?<!\S):(?=:)")
Item = TypeVar("Item")


class _Log(Console):
    """Measuring goes on although nobody reads its progress any more, or the log's disk is full."""

    def on_broken_pipe(self) -> None:
        self.quiet = True


_console = _Log(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Keep other people's text from steering the terminal, or GitHub's runner through a job's log."""
    shown = "".join(char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text)
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", shown)


def say(text: str) -> None:
    with suppress(OSError):
        _console.print(printable(text))


@contextmanager
def tracked(items: Sequence[Item], title: str, in_logs: bool = True) -> Iterator[Iterator[Item]]:
    if not _console.is_terminal:
        if in_logs:
            say(f"{title}: {len(items)} case{'s' * (len(items) != 1)}")
        yield iter(items)
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    # A thread that redraws by itself would run during samples.
    with Progress(*columns, TimeElapsedColumn(), console=_console, auto_refresh=False, transient=True) as bar:
        yield _advancing(bar, items, printable(title))


def _advancing(bar: Progress, items: Sequence[Item], title: str) -> Iterator[Item]:
    task = bar.add_task(title, total=len(items))
    drawn = 0.0
    for item in items:
        if time.monotonic() - drawn > _REFRESH_S:
            bar.refresh()
            drawn = time.monotonic()
        yield item
        bar.advance(task)
