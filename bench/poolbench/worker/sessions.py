"""A worker or a build leads a session of its own, so that whatever it starts can be found and ended."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def followers(leader: int) -> list[int]:
    """Return the session's other processes. A process group would miss the compilers that ninja starts."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        pid = int(entry.name)
        with suppress(OSError):
            if pid != leader and os.getsid(pid) == leader:
                found.append(pid)
    return found


def follower_activity(leader: int) -> dict[int, list[bytes]]:
    """Return the CPU time of each follower. It keeps changing while a compiler runs."""
    activity = {}
    for pid in followers(leader):
        with suppress(OSError):
            activity[pid] = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:15]
    return activity


def kill(leader: int) -> None:
    """Call this before the leader is reaped, while its pid cannot have passed to another process."""
    for send in (os.kill, os.killpg):
        with suppress(OSError):
            send(leader, signal.SIGKILL)
    for pid in followers(leader):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
