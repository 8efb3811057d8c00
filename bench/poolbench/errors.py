"""How a command ends."""

from collections.abc import Iterable
from enum import IntEnum


class ExitStatus(IntEnum):
    CLEAN = 0
    REGRESSED = 1
    TOOL_ERROR = 2
    BROKEN = 3
    UNDECIDED = 4
    INTERRUPTED = 130


_WORST_FIRST = {
    "broken": ExitStatus.BROKEN,
    "regressed": ExitStatus.REGRESSED,
    "undecided": ExitStatus.UNDECIDED,
    "no_baseline": ExitStatus.UNDECIDED,
    "clean": ExitStatus.CLEAN,
}


def exit_status(outcomes: Iterable[str]) -> ExitStatus:
    """Return the status of the worst of these comparisons' outcomes."""
    return _WORST_FIRST[min(outcomes, key=list(_WORST_FIRST).index, default="clean")]


class ToolError(Exception):
    """Wrong use, or something in the way. The message names the place and the cause."""


class UnusableCode(ToolError):
    """One side does not build or import. Only `bisect` carries on without it."""
