"""When a comparison goes on measuring: after a failure of the base, and while a case looks slower."""

import math
import os
import socket
from itertools import count
from types import SimpleNamespace

from scratch_project import Project, channels_of, pooling_kernel

from poolbench.pairing import _undecided
from poolbench.processes import Worker
from poolbench.relay import Relay
from poolbench.worker import sessions

# Counts the processes that have met each case.
FLAKY = """
import ctypes, os, time

def misbehave(folder, channels):
    with open(f"{folder}/seen-{channels}", "a+") as file:
        print(os.getpid(), file=file)
        file.seek(0)
        process = len(set(file))
    if (channels, process) == (1, 3):
        time.sleep(600)
    if (channels, process) == (2, 1) or (channels == 3 and process > 5) or channels == 4:
        ctypes.string_at(0)
"""


def test_a_base_that_fails_is_tried_again_and_keeps_its_samples(tmp_path):
    before = f"import flaky; flaky.misbehave({str(tmp_path)!r}, channels)"
    project = Project.with_kernel(tmp_path, [1, 2, 3, 4], before=before)
    project.commit({"flaky.py": FLAKY})
    project.commit({"ops.py": pooling_kernel("5")})
    comparison = project.json("compare", "HEAD~", "HEAD", "--timeout", 3, status=1)
    assert {
        channels_of(c): (c["verdict"], c["base_status"], c["processes"]) for c in comparison["cases"]
    } == {
        1: ("regressed", "ok", 6),
        2: ("regressed", "ok", 6),
        3: ("regressed", "ok", 5),
        4: ("added", "failed", 1),
    }
    assert "fixed" not in comparison["headline"]


def match(ratio, noise, pairs):
    ratios = [math.log(ratio) + noise * (-1) ** pair for pair in range(pairs)]
    return SimpleNamespace(is_alive=True, log_ratios=lambda: ratios)


def test_only_the_budget_ends_a_case_that_looks_slower():
    slower, noisy = match(1.1, 0.3, 60), match(1, 0.3, 60)
    assert _undecided([slower, noisy], elsewhere=0) == [slower]


def test_a_shard_goes_on_until_the_whole_job_could_flag_its_case():
    slower = match(1.1, 0.03, 6)
    assert (_undecided([slower], elsewhere=0), _undecided([slower], elsewhere=199)) == ([], [slower])


def test_waiting_for_a_core_on_a_busy_machine_is_no_hang(monkeypatch):
    ours, theirs = socket.socketpair()
    polls = count()

    def always_queued(_pid):
        if (poll := next(polls)) == 3:
            theirs.sendall(b'{"value": "late"}\n')
        return poll * 0.25

    monkeypatch.setattr(sessions, "queued_s", always_queued)
    with ours, theirs:
        assert Worker(SimpleNamespace(relay=Relay()), os.getpid(), ours).ask("time", timeout_s=0.5) == "late"
