"""Imports torch once, then forks a fresh worker on request. It never touches CUDA or the code under test."""

import gc
import importlib
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from . import sessions
from .protocol import Channel
from .requests import answer_requests


def serve(descriptor: int) -> NoReturn:
    channel = Channel(socket.socket(fileno=descriptor))
    workers: set[int] = set()
    sessions.adopt_orphans()
    try:
        channel.send("ready")
        while True:
            request = channel.receive()
            if request["do"] == "fork":
                if request["backward"]:
                    # The first backward pass imports sympy, which would cost each worker half a second.
                    importlib.import_module("torch.fx.experimental.symbolic_shapes")
                workers.add(_fork(channel))
            else:
                pid = request["pid"]
                sessions.kill(pid)
                workers.remove(pid)
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                sessions.end_children(but=workers)
                channel.send(code)
    finally:
        # The runner is gone, perhaps killed, so no one else will clean up.
        sessions.end_children()
        os._exit(0)


def _fork(channel: Channel) -> int:
    runner_end, worker_end = socket.socketpair()
    gc.freeze()  # A collection in the worker would otherwise copy every page of the parent's heap.
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            channel.connection.close()
            runner_end.close()
            os.register_at_fork(after_in_child=worker_end.close)  # So that the runner sees a crash at once.
            sessions.adopt_orphans()  # Its daemons must last until it ends, and not only until another does.
            with suppress(OSError):
                # When memory runs out, the kernel should end this worker and not the run.
                Path("/proc/self/oom_score_adj").write_text("1000")
            answer_requests(Channel(worker_end))
        finally:
            os._exit(1)
    socket.send_fds(channel.connection, [str(pid).encode()], [runner_end.fileno()])
    runner_end.close()
    worker_end.close()
    return pid
