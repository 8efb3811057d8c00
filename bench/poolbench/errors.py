"""How a command ends."""

from enum import IntEnum


class ExitStatus(IntEnum):
    CLEAN = 0
    REGRESSED = 1
    TOOL_ERROR = 2
    BROKEN = 3
    UNDECIDED = 4
    INTERRUPTED = 130


# What any other outcome means is for each command to say.
OUTCOME_STATUS = {"broken": ExitStatus.BROKEN, "regressed": ExitStatus.REGRESSED, "clean": ExitStatus.CLEAN}


class ToolError(Exception):
    """Wrong use, or something in the way. The message names the place and the cause."""


class UnusableCode(ToolError):
    """One side does not build or import. Only `bisect` carries on without it."""
