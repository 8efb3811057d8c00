"""A real git repository in a temporary folder, and the real command line run inside it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from poolbench.lab import Lab
from poolbench.settings import Settings
from poolbench.workspace import Workspace
from poolservice.store import open_store

# Kernels that call `spend` say what they cost, so that no verdict in a test depends on the real clock.
VIRTUAL_CLOCK = """
import random
import sys
import time

_now_ns = 0
# The timer binds the clock when it is imported, so the clock is replaced wherever it was bound.
_timers = [
    module
    for module in list(sys.modules.values())
    if module is not time and getattr(module, "__dict__", {}).get("perf_counter_ns") is time.perf_counter_ns
]
assert _timers, "no module of the worker reads perf_counter_ns"
for _timer in _timers:
    _timer.perf_counter_ns = lambda: _now_ns


def spend(milliseconds):
    global _now_ns
    _now_ns += round(1e6 * milliseconds * random.uniform(0.999, 1.001))
"""

HEADER = 'project = "demo"\n[impls.mine]\nmodule = "ops"\n'


def pooling_suite(channels, extra=""):
    shapes = [[2, count, 8, 8] for count in channels]
    return f'[[suites.quick]]\nop = "max_pool2d"\nshape = {shapes}\nargs = {{ kernel_size = 2 }}\n{extra}\n'


def pooling_kernel(cost="1", before="pass"):
    """Return a module whose cost in milliseconds is an expression in `x` and `channels`."""
    return f"""
import os, time, torch
from clock import spend

def max_pool2d(x, kernel_size):
    channels = x.shape[1]
    {before}
    spend({cost})
    return torch.nn.functional.max_pool2d(x, kernel_size)

pool = max_pool2d
"""


def channels_of(case):
    return int(case["params"]["shape"].split("x")[1])


def verdicts(comparison):
    return {channels_of(case): case["verdict"] for case in comparison["cases"]}


class Project:
    def __init__(self, folder, with_git=True):
        self.root = folder / "a project"
        self.root.mkdir()
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("POOLBENCH_", "GIT", "CI_"))}
        # The device lock lives in TMPDIR, so tests do not wait for each other.
        self.environment = kept | {"TMPDIR": str(folder), "GIT_CONFIG_GLOBAL": os.devnull}
        if "PYTHONPATH" in kept:
            paths = kept["PYTHONPATH"].split(os.pathsep)
            self.environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
        if with_git:
            self.git("init", "-b", "main")

    @classmethod
    def with_kernel(cls, folder, channels, extra="", **kernel):
        project = cls(folder)
        files = {"poolbench.toml": HEADER + pooling_suite(channels, extra), "clock.py": VIRTUAL_CLOCK}
        project.commit(files | {"ops.py": pooling_kernel(**kernel)})
        return project

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def commit(self, files=None, subject="Change"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @contextmanager
    def started(self, *arguments):
        command = [sys.executable, "-m", "poolbench", *map(str, arguments)]
        if arguments[0] in ("run", "compare", "bisect", "nightly") and "--device" not in arguments:
            command += ["--device", "cpu"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell makes its background jobs ignore Ctrl-C, and their children too.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(command, cwd=self.root, env=self.environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def poolbench(self, *arguments, status=0):
        with self.started(*arguments) as process:
            stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == status, stdout[-3000:] + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, *arguments, status=0):
        return json.loads(self.poolbench(*arguments, "--json", status=status).stdout)

    def lab(self, **settings):
        """Real workers for this process, for checks that can share one import of torch."""
        return closing(Lab(Workspace(self.root), Settings(device="cpu", **settings), sys.executable))

    @contextmanager
    def serving(self):
        with self.started("serve", "--port", 0) as server:
            yield server.stdout.readline().split()[-1].rstrip("/")

    def store(self):
        (self.root / ".poolbench").mkdir(exist_ok=True)
        return open_store(f"sqlite:///{self.root}/.poolbench/poolbench.db")

    def stored_runs(self):
        database = self.root / ".poolbench" / "poolbench.db"
        if not database.exists():
            return 0
        connection = sqlite3.connect(database)
        (count,) = connection.execute("SELECT count(DISTINCT name) FROM runs").fetchone()
        connection.close()
        return count

    def live_processes(self):
        """Return every process that descends from one of this project's commands."""
        mark = f"TMPDIR={self.environment['TMPDIR']}".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if mark in (entry / "environ").read_bytes().split(b"\0"):
                    found.append(int(entry.name))
        return found


def read_until(pipe, text):
    lines = []
    for line in pipe:
        lines.append(line)
        if text in line:
            return
    raise AssertionError(f"{text!r} never came:\n{''.join(lines)}")
