"""A worker or a build leads a session of its own, so that whatever it starts can be found and ended."""

import ctypes
import os
import signal
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def followers(leader: int) -> list[int]:
    """Return the session's other processes. A process group would miss the compilers that ninja starts."""
    found = []
    for pid in _all_processes():
        with suppress(OSError):
            if pid != leader and os.getsid(pid) == leader:
                found.append(pid)
    return found


def follower_activity(leader: int, but: Container[int]) -> dict[int, list[bytes]]:
    """Return the CPU time of each follower. It keeps changing while a compiler runs."""
    return {pid: _status(pid)[11:15] for pid in followers(leader) if pid not in but}


def has_exited(pid: int) -> bool:
    return _status(pid)[:1] == [b"Z"]


def queued_s(pid: int) -> float:
    """Return how long a process has waited for a core that others were using."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, also one that has left the session."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def end_children(but: Container[int] = ()) -> None:
    """After `adopt_orphans` this ends whole families, as each death leaves us the next generation."""
    own = [b"%d" % os.getpid()]
    while children := [pid for pid in _all_processes() if pid not in but and _status(pid)[1:2] == own]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def kill(leader: int) -> None:
    """Call this before the leader is reaped, while its pid cannot have passed to another process."""
    for send in (os.kill, os.killpg):
        with suppress(OSError):
            send(leader, signal.SIGKILL)
    for pid in followers(leader):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _all_processes() -> list[int]:
    return [int(entry.name) for entry in Path("/proc").glob("[0-9]*")]


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or none if the process is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return []
