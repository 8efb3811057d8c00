"""`poolbench speed`: its targets, its random draw, and the command as a whole."""

import json

import pytest
from scratch_project import Project

from poolbench.cases import expand
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.random_suite import SUITE, with_random_suite
from poolbench.worker.survey import problem
from poolservice.run_format import Machine, Result, Run
from poolservice.speed import speed_report

MISSES_BOTH = "under 2x the best peer and 80% of the floor"


def results(name, megabytes, ours, eager, peer=None):
    """Times are in milliseconds, on a machine that copies a megabyte in one."""
    times = [("mine", "subject", ours), ("torch", "control", eager), ("other", "peer", peer)]
    shared = {"name": name, "unit": "ms", "bytes_moved": int(megabytes * 1e6)}
    return [Result(impl=impl, role=role, samples=[ms], **shared) for impl, role, ms in times if ms]


def report_of(*cases, versions=()):
    machine = Machine(name="m", copy_bytes_per_s=1e9)
    flat = [result for case in cases for result in case]
    return speed_report(
        Run(id="1", project="p", commit=None, machine=machine, results=flat, versions=dict(versions))
    )


@pytest.mark.parametrize(
    ("figures", "miss"),
    [
        ((1, 10.0, 90.0, 21.0), None),
        ((1, 10.0, 90.0, 19.0), MISSES_BOTH),
        ((1, 10.0, 19.0), MISSES_BOTH),
        ((8.1, 10.0, 11.0, 5.0), None),
        ((7.9, 10.0, 11.0), MISSES_BOTH),
        ((20, 10.0, 9.9), "slower than eager"),
        ((0.01, 1.19, 1.0, 0.1), None),
        ((0.01, 1.21, 1.0), "costs over 1.2x eager"),
    ],
)
def test_a_case_meets_or_misses_its_target(figures, miss):
    assert report_of(results("a", *figures)).cases[0].miss == miss


def test_a_large_gpu_case_must_reach_the_floor_whatever_its_peers_do():
    cases = results("large", 64, 100.0, 900.0), results("small", 63, 100.0, 900.0)
    assert [case.name for case in report_of(*cases, versions={"cuda": "13.0"}).misses] == ["large"]
    assert not report_of(*cases).misses


def test_the_worst_comes_first_and_the_means_leave_out_tiny_and_wrong_cases():
    report = report_of(
        results("fast", 1, 1.0, 32.0, 8.0),
        results("tiny", 0.01, 1.0, 1.0),
        results("slow", 1, 4.0, 8.0, 2.0),
        [Result(name="broken", impl="mine", status="wrong")],
    )
    assert [case.name for case in report.cases] == ["broken", "slow", "tiny", "fast"]
    slow = report.cases[1]
    assert (slow.best_peer, slow.floor) == ("other", pytest.approx(0.001))
    assert report.means.model_dump() == pytest.approx(
        {"cases": 2, "over_best_peer": 2, "over_eager": 8, "share_of_floor": 0.5}
    )


def drawn(count, seed, on_gpu=False):
    return expand(with_random_suite(read_config(BUILT_IN_FILE, "f"), count, seed, on_gpu), SUITE, cores=2)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_draw_has_every_op_and_only_cases_that_torch_accepts(on_gpu):
    cases = drawn(400, 1, on_gpu)
    assert len({case.op for case in cases}) == 14
    assert [(case.label, problem(case.spec)) for case in cases if problem(case.spec)] == []


def test_a_draw_depends_on_its_seed_alone():
    first, longer, other = ([case.label for case in drawn(*draw)] for draw in ((5, 1), (9, 1), (5, 2)))
    assert first == longer[:5]
    assert not set(first) & set(other)


def test_the_command_times_every_peer_of_the_device(tmp_path):
    project = Project(tmp_path, with_git=False)
    project.environment["TORCH_COMPILE_DISABLE"] = "1"  # Compiling for real would take half a minute.
    case = next(
        c for c in drawn(50, 3) if "max_pool2d" in c.label and "float32 contiguous forward" in c.label
    )
    options = ("--module", "torch", "--device", "cpu", "--processes", 1, "--json")
    done = project.poolbench("speed", "--random", 50, "--seed", 3, "-k", case.label, *options)
    (found,) = json.loads(done.stdout)["cases"]
    assert set(found["peers"]) == {"compile", "onnxruntime"}
    assert found["floor"] > 0
    assert "of 1 cases miss their target" in done.stderr
