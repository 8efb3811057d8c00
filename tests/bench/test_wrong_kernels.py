"""One real run of many bad kernels. Each must be named for what it is, and cost only its own case."""

import json
import re
import shlex

import pytest
from scratch_project import HEADER, Project, channels_of, pooling_suite

KERNELS = """
import ctypes, os, signal, subprocess, sys, time
import torch
from torch.nn.functional import max_pool2d as right

calls, saved = {}, {}

def honest(x): return right(x, 2)

def one_element(x):
    y = right(x, 2)
    y[1, 0, 2, 3] = 1000
    return y

def late_wrong(x):
    calls[x.data_ptr()] = calls.get(x.data_ptr(), 0) + 1
    return right(x, 2) if calls[x.data_ptr()] <= 10 else torch.zeros_like(right(x, 2))

def cached_output(x):
    return saved.setdefault((x.data_ptr(), x._version), right(x, 2))

def spoiled_input(x): return right(x.zero_(), 2)
def unwritten(x): return torch.empty(2, x.shape[1], 4, 4)
def other_dtype(x): return right(x, 2).double()
def other_shape(x): return right(x, 2)[:, :, :3]
def drops_nan(x): return right(torch.where(x.isnan(), -torch.inf, x), 2)
def starts_at_zero(x): return right(x, 2).clamp(min=0) if (x < 0).all() else right(x, 2)
def starts_at_lowest(x): return right(x, 2).clamp(min=torch.finfo(x.dtype).min)
def returns_none(x): return None

class Lazy(torch.Tensor): ...
def lazy(x): return right(x, 2).as_subclass(Lazy)

def raises(x): raise ValueError("[bold]no[/oops] \\x1b[2J")
def crashes(x): ctypes.string_at(0)
def exits(x): os._exit(7)
def hangs(x): time.sleep(600)
def allocates_too_much(x): torch.empty(2**58)
def killed(x): os.kill(os.getpid(), signal.SIGKILL)

def builds_first(x):
    if not os.path.exists("built"):
        print("compiling kernel 1 of 1", file=sys.stderr)
        spin = "import time\\nend = time.time() + 4\\nwhile time.time() < end: pass"
        subprocess.run([sys.executable, "-c", spin])
        open("built", "w").close()
    print("chatter on stdout")
    return right(x, 2)

def waived(x): return drops_nan(x)
def detached(x): return right(x, 2).detach()
def honest_backward(x): return right(x, 2)

def wrong_gradient(x):
    y = right(x, 2)
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient * 1.001)
    return y

def max_pool2d(x, kernel_size):
    return globals()[NAMES[x.shape[1] - 1]](x)
"""

EXPECTED = {
    "honest": ("ok", None),
    "one_element": ("wrong", r"^output\[1, 0, 2, 3\] is 1000, expected -?\d"),
    "late_wrong": ("wrong", r"^after timing.*output\[0, 0, 0, 0\] is 0,"),
    "cached_output": ("wrong", r"output\[0, 0, 0, 0\] is "),
    "spoiled_input": ("wrong", r"^changed input 0 at \[0, 0, 0, 0\] from .* to 0"),
    "unwritten": ("wrong", r"^output\[0, 0, 0, 0\] is "),
    "other_dtype": ("wrong", "dtype torch.float64, expected torch.float32"),
    "other_shape": ("wrong", r"shape \[2, 8, 3, 4\], expected \[2, 8, 4, 4\]"),
    "drops_nan": ("wrong", "^with non-finite inputs: .*expected nan"),
    "starts_at_zero": ("wrong", "^with negative inputs: .* is 0, expected -"),
    "starts_at_lowest": ("wrong", "^with non-finite inputs: .*expected -inf"),
    "returns_none": ("wrong", "NoneType"),
    "lazy": ("wrong", "plain torch.Tensor"),
    "raises": ("failed", r"^ValueError: \[bold\]no"),
    "crashes": ("failed", "SIGSEGV"),
    "exits": ("failed", "status 7"),
    "hangs": ("failed", "^hung"),
    "allocates_too_much": ("failed", "allocate memory"),
    "killed": ("failed", "out of memory"),
    "builds_first": ("ok", None),
    "waived": ("ok", None),
    "detached": ("wrong", "no gradient"),
    "honest_backward": ("ok", None),
    "wrong_gradient": ("wrong", r"^gradient\[0, 0, \d, \d\] is "),
}
NAMES = list(EXPECTED)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("wrong"), with_git=False)
    waived = NAMES.index("waived") + 1
    suites = [
        pooling_suite(range(1, waived)),
        pooling_suite([waived], 'waive = ["nan", "inf"]'),
        pooling_suite(range(waived + 1, len(NAMES) + 1), 'pass = "backward"'),
    ]
    project.write({"poolbench.toml": HEADER + "".join(suites), "ops.py": f"NAMES = {NAMES}\n{KERNELS}"})
    return project


@pytest.fixture(scope="module")
def done(project):
    return project.poolbench("run", "--processes", 2, "--timeout", 3, "--json", status=3)


def results_of(done, impl):
    return {NAMES[channels_of(r) - 1]: r for r in json.loads(done.stdout)["results"] if r["impl"] == impl}


def test_each_kernel_is_named_for_what_it_is(done):
    results = results_of(done, "mine")
    assert {name: results[name]["status"] for name in NAMES} == {n: s for n, (s, _) in EXPECTED.items()}
    for name, (_, pattern) in EXPECTED.items():
        if pattern:
            assert re.search(pattern, results[name]["error"]), (name, results[name]["error"])
        assert len(results[name]["samples"]) == (0 if pattern else 2), name


def test_the_control_is_still_timed_on_every_case(done):
    assert [len(result["samples"]) for result in results_of(done, "torch").values()] == [2] * len(NAMES)


def test_what_kernels_print_reaches_stderr_once_and_as_text(done):
    assert "compiling kernel 1 of 1" in done.stderr
    assert done.stderr.count("chatter on stdout") == 1
    assert "\x1b" not in done.stderr


def test_the_given_command_reproduces_the_same_fault_alone(project, done):
    first = results_of(done, "mine")["one_element"]
    again = project.poolbench(*shlex.split(first["reproduce"])[1:], status=3)
    assert "1 of 1 case is wrong" in again.stdout
    assert first["error"] in again.stdout


def test_an_error_is_shown_as_text(project):
    shown = project.poolbench("run", "-k", f"2x{NAMES.index('raises') + 1}x8x8", "--processes", 1, status=3)
    assert r"[bold]no[/oops] \x1b[2J" in shown.stdout


def test_no_process_is_left(project, done):
    assert project.live_processes() == []
