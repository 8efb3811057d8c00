"""The runner's handles on its children: a parent that has imported torch, and the workers it forks."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from poolbench.credentials import masked
from poolbench.errors import ToolError
from poolbench.relay import Relay
from poolbench.worker import sessions
from poolbench.worker.protocol import Channel, Refused, Source

BUILD_LIMIT_S = 3600
_LAUNCHER = Path(sessions.__file__).with_name("launch.py")
_POLL_S = 0.25
_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    # glibc would unmap large outputs in some processes and reuse them in others. Always reusing them, as
    # the CUDA allocator does, times the kernel and not the page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**62),
}


class WorkerLost(Exception):
    """A worker crashed or hung, and is gone."""


class WorkerHung(WorkerLost):
    """A worker gave no answer in time."""


class Parent:
    def __init__(self, python: str, relay: Relay) -> None:
        self.relay = relay
        self._python = python
        self._is_ready = False
        self._is_unreachable = False
        self._workers: set[int] = set()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            command = [python, str(_LAUNCHER), str(theirs.fileno())]
            try:
                self._process = relay.start(command, _VARIABLES | os.environ, pass_fds=[theirs.fileno()])
            except OSError as error:
                ours.close()
                raise ToolError(f"cannot run {python}: {error.strerror}") from None

    def fork(self, backward: bool) -> "Worker":
        try:
            self._is_unreachable = True
            if not self._is_ready:
                self._channel.receive()
                self._is_ready = True
            self._channel.send({"do": "fork", "backward": backward})
            pid, descriptors, _, _ = socket.recv_fds(self._channel.connection, 32, 1)
            if not descriptors:
                raise EOFError
        except (EOFError, ConnectionError):
            message = f"{self._python} could not start a worker. It needs Python 3.10 or later, and torch"
            raise ToolError(self.relay.with_last_words(message)) from None
        self._workers.add(int(pid))
        self._is_unreachable = False
        return Worker(self, int(pid), socket.socket(fileno=descriptors[0]))

    def reap(self, pid: int) -> int:
        """End a worker and all that it started. Return its exit code."""
        if self._is_unreachable:
            return -signal.SIGKILL  # `close` has ended it, or is about to because Ctrl-C cut an exchange.
        try:
            self._is_unreachable = True
            self._channel.send({"do": "reap", "pid": pid})
            code: int = self._channel.receive()
        except (EOFError, ConnectionError):
            raise ToolError("the process that forks the workers was killed") from None
        self._workers.remove(pid)
        self._is_unreachable = False
        return code

    def close(self) -> None:
        self._is_unreachable = True
        for pid in self._workers:
            sessions.kill(pid)
        self._channel.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10 if self._is_ready else 0)


class Worker:
    def __init__(self, parent: Parent, pid: int, connection: socket.socket) -> None:
        self.excused_s = 0.0  # Spent on builds and hangs, which no budget pays for.
        self._parent = parent
        self._pid = pid
        self._own_pids = [pid]  # With its checker's. Any other process of its session is taken for a build.
        self._is_frozen = False
        self._exit_code: int | None = None
        self._channel = Channel(connection)

    def ask(self, do: str, timeout_s: float, **arguments: Any) -> Any:
        """Return the answer, or raise `Refused` or `WorkerLost`."""
        self._parent.relay.forget()
        try:
            self._channel.connection.settimeout(None)
            self._channel.send({"do": do, **arguments})
            reply = self._await_reply(timeout_s, may_build=do in ("load", "open"))
        except (EOFError, ConnectionError):
            raise WorkerLost(self._parent.relay.with_last_words(_describe_exit(self.end()))) from None
        except ValueError:
            self.end()
            raise WorkerLost("crashed: it wrote to a file descriptor that is not its own") from None
        if "refused" in reply:
            raise Refused(reply["refused"], masked(reply["message"]))
        return reply["value"]

    @property
    def has_checker(self) -> bool:
        return len(self._own_pids) > 1

    def fork_checker(self, timeout_s: float, device: str, source: Source) -> None:
        self._own_pids.append(self.ask("fork_checker", timeout_s, device=device, source=source))

    def freeze(self, frozen: bool) -> None:
        """OpenMP threads spin while they wait, so only a stopped worker is really idle."""
        if self._exit_code is None and frozen != self._is_frozen:
            self._is_frozen = frozen
            os.kill(self._pid, signal.SIGSTOP if frozen else signal.SIGCONT)

    def end(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._parent.reap(self._pid)
            self._channel.connection.close()
        return self._exit_code

    def _await_reply(self, timeout_s: float, may_build: bool) -> Any:
        self._channel.connection.settimeout(_POLL_S)
        waited_s = built_s = 0.0
        queued_s: list[float] = []
        activity: dict[int, list[bytes]] = {}
        # Counting polls, and not the clock, keeps a suspended laptop or Ctrl-Z from looking like a hang.
        while waited_s < timeout_s and built_s < BUILD_LIMIT_S:
            with suppress(TimeoutError):
                return self._channel.receive()
            if sessions.has_exited(self._pid):
                raise EOFError  # A process that it forked keeps the connection open.
            before = activity
            activity = sessions.follower_activity(self._pid, but=self._own_pids) if may_build else {}
            # Nor is it a hang to wait for a core on a busy machine.
            queued_s = [*queued_s[-1:], sum(map(sessions.queued_s, self._own_pids))]
            if activity == before:
                waited_s += _POLL_S - max(queued_s[-1] - queued_s[0], 0)
            else:
                built_s += _POLL_S
                self.excused_s += _POLL_S
        self.end()
        self.excused_s += waited_s
        message = f"hung: no answer in {waited_s + built_s:.0f} s. If it is only slow, raise --timeout"
        raise WorkerHung(self._parent.relay.with_last_words(message))


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "crashed: killed by SIGKILL, which usually means out of memory"
    if -code in signal.Signals.__members__.values():
        return f"crashed: {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"crashed: the worker exited with status {code}"
