"""No output, text or process of a kernel costs a measured run, and no secret reaches it."""

import json
import subprocess
import sys
import tracemalloc

import pytest
from scratch_project import HEADER, Project, channels_of, pooling_kernel, pooling_suite

from poolbench.errors import exit_status
from poolbench.relay import Relay

SECRETS = {
    "POOLBENCH_TOKEN": "pb_secret-1",
    "POOLBENCH_REPOSITORY": "https://me:secret-2@example.com/a.git",
    "PGPASSWORD": "secret-3",
    "GITHUB_TOKEN": "secret-four",
    "CI_JOB_TOKEN": "secret-five",
    "A_COPY": "Bearer pb_secret-1",
}
KERNELS = """
import ctypes, os, subprocess, time, torch
from torch.nn.functional import max_pool2d as right

def aborts_after_a_nul(x):
    os.write(2, b"before\\0after\\xff")
    os.abort()

def raises_bad_text(x): raise ValueError("a\\0b\\ud800" + "c" * 10**7)

def returns_twice(x):
    os.fork()
    return right(x, 2)

def crashes_beside_its_copy(x):
    if ctypes.CDLL(None).fork():
        os.abort()
    time.sleep(600)

def leaves_a_daemon(x, started=[]):
    started = started or started.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
    return right(x, 2)

def quotes_its_variables(x):
    raise ValueError([name for name, value in os.environ.items() if "secret-" in value], os.environ["OWN"])

def max_pool2d(x, kernel_size):
    kernels = aborts_after_a_nul, raises_bad_text, returns_twice, crashes_beside_its_copy, leaves_a_daemon
    return (*kernels, quotes_its_variables)[x.shape[1] - 1](x)
""".replace("\0", r"\0")


def in_shell(project, line):
    command = ["bash", "-o", "pipefail", "-c", f"{sys.executable} -m poolbench {line}"]
    return subprocess.run(command, cwd=project.root, env=project.environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unruly"))
    suite = HEADER + 'build = "env > ../built-with"\n' + pooling_suite(range(1, 7))
    project.commit({"poolbench.toml": suite, "ops.py": KERNELS})
    project.environment |= SECRETS | {"OWN": "kept"}
    return project


@pytest.fixture(scope="module")
def results(project):
    """Neither stdout nor stderr takes a byte."""
    done = in_shell(project, "run --device cpu --processes 1 --json --save run.json > /dev/full 2> /dev/full")
    assert (done.returncode, project.stored_runs()) == (2, 1)
    run = json.loads((project.root / "run.json").read_text())
    assert not run["dirty"]
    return {channels_of(result): result for result in run["results"] if result["impl"] == "mine"}


def test_any_bytes_in_an_error_are_stored_as_text(results):
    assert "SIGABRT" in results[1]["error"]
    assert "before\\x00after" in results[1]["error"]
    assert results[2]["error"].startswith("ValueError: a\\x00b\\ud800ccc")


def test_a_kernel_that_forks_costs_no_other_case_and_leaves_no_process(project, results):
    assert [results[channels]["status"] for channels in (3, 4, 5)] == ["ok", "failed", "ok"]
    assert results[4]["error"].startswith("crashed: SIGABRT")
    assert project.live_processes() == []


def test_kernels_and_builds_get_no_secret(project, results):
    assert results[6]["error"].startswith("ValueError: ([], 'kept')")
    variables = (project.root.parent / "built-with").read_text()
    assert ("OWN=kept" in variables, "secret-" in variables) == (True, False)


def test_the_runners_own_variables_are_closed_to_its_children():
    script = "import ctypes; from poolbench.relay import Relay; Relay().start(['true'], {}).wait(); "
    script += "print(ctypes.CDLL(None).prctl(3, 0, 0, 0, 0))"  # PR_GET_DUMPABLE.
    variables = {"PYTHONPATH": ":".join(sys.path)} | SECRETS
    assert subprocess.check_output([sys.executable, "-c", script], env=variables) == b"0\n"


@pytest.mark.parametrize("line", ["compare HEAD~ --save /dev/full", "bisect HEAD~ HEAD --json | true"])
def test_a_comparison_is_stored_although_it_cannot_be_shown(tmp_path, line):
    project = Project.with_kernel(tmp_path, [1])
    project.commit({"ops.py": pooling_kernel("1.0")})
    done = in_shell(project, line.replace(" ", " --device cpu --budget 0.001 ", 1))
    assert (done.returncode, project.stored_runs()) == (2, 1), done.stderr


def test_output_without_end_takes_little_memory_and_shows_what_a_terminal_would(capsys):
    relay = Relay()
    script = (
        "yes step | head -c 20000000 | tr '\\n' '\\r'; echo done; head -c 20000000 /dev/zero | tr '\\0' x"
    )
    tracemalloc.start()
    relay.start(["/bin/sh", "-c", script], {}).wait()
    said = relay.with_last_words("ended")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said.split("\n") == ["ended", "done", "x" * 4000]
    assert peak < 8 * 2**20


def test_the_worst_machine_gives_the_exit_status():
    worst_first = ["broken", "regressed", "undecided", "clean"]
    assert [exit_status(reversed(worst_first[start:])) for start in range(5)] == [3, 1, 4, 0, 0]
