"""Starts workers' parents and builds, and shows what they print."""

import os
import select
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BufferedReader
from typing import Any

from poolbench.credentials import hide_own_secrets, masked, without_secrets
from poolbench.progress import say
from poolbench.worker import sessions

_TAIL_LINES = 15
_MOST_SHOWN_LINES = 2000
_LINE_BYTES = 4000
_READ_BYTES = 2**20  # As much as a pipe can hold, so that one read empties it.


class Relay:
    """It keeps the last lines, to explain a death."""

    def __init__(self) -> None:
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._shown: set[str] = set()
        self._started: list[subprocess.Popen[bytes]] = []
        self._unfinished: dict[BufferedReader, bytes] = {}  # The line that each open pipe has begun.
        self._reading = threading.Lock()

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], **options: Any
    ) -> "subprocess.Popen[bytes]":
        """Start a process in a session of its own, where Ctrl-C reaches it only through the runner."""
        hide_own_secrets()
        process = subprocess.Popen(
            command,
            env=without_secrets(environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        pipe = process.stdout
        assert isinstance(pipe, BufferedReader)
        os.set_blocking(pipe.fileno(), False)
        with self._reading:
            self._unfinished[pipe] = b""
        threading.Thread(target=self._follow, args=(pipe,), daemon=True).start()
        return process

    def end_all(self) -> None:
        while self._started:
            if (process := self._started.pop()).returncode is None:
                sessions.kill(process.pid)
                process.wait()

    def forget(self) -> None:
        self._tail.clear()

    def with_last_words(self, message: str) -> str:
        with self._reading:
            for pipe in self._unfinished:
                self._read(pipe)  # Its thread may be behind.
                self._finish_line(pipe)
            return "\n".join([message, *self._tail])

    def _follow(self, pipe: BufferedReader) -> None:
        waiting = select.poll()
        waiting.register(pipe)
        while not pipe.closed:
            waiting.poll()
            with self._reading:
                if not self._read(pipe):
                    self._finish_line(pipe)
                    del self._unfinished[pipe]
                    pipe.close()

    def _read(self, pipe: BufferedReader) -> bool:
        """Show the whole lines that have come. Return whether more can come."""
        with suppress(BlockingIOError):
            chunk = os.read(pipe.fileno(), _READ_BYTES)
            *lines, rest = map(_last_drawn, (self._unfinished[pipe] + chunk).split(b"\n"))
            self._unfinished[pipe] = rest
            for line in lines:
                self._show(line)
            return bool(chunk)
        return True

    def _finish_line(self, pipe: BufferedReader) -> None:
        if line := self._unfinished[pipe]:
            self._unfinished[pipe] = b""
            self._show(line)

    def _show(self, raw: bytes) -> None:
        line = masked(raw.decode(errors="replace")).rstrip()
        self._tail.append(line)
        # Every fresh worker repeats the same warnings.
        if line not in self._shown and len(self._shown) < _MOST_SHOWN_LINES:
            self._shown.add(line)
            say(line)


def _last_drawn(line: bytes) -> bytes:
    """A progress bar draws its line again after each carriage return. Of a long line the start is enough."""
    start = line.rfind(b"\r", 0, len(line.rstrip())) + 1
    drawn = line[start : start + _LINE_BYTES]
    # The next read may bring what replaces it.
    return drawn + b"\r" if line.endswith(b"\r") and not drawn.endswith(b"\r") else drawn
