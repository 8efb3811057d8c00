"""`--ray` on a real cluster of two unlike nodes."""

import json
import os
import signal
import time
from collections import defaultdict

import pytest
from local_ray import local_cluster
from scratch_project import HEADER, Project, channels_of, pooling_kernel, pooling_suite, verdicts

CORES = sorted(os.sched_getaffinity(0))
CHANNELS = [1, 2, 3]  # A task each: the fewest that give one device two.
# Notes where each call ran. The first call after `trap` appears waits there to be killed.
WITNESS = """
import os, time
from pathlib import Path

def note(folder, channels):
    task = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
    with open(f"{folder}/calls", "a") as file:
        device = os.environ["NODE_NAME"] + ":" + os.environ.get("CUDA_VISIBLE_DEVICES", "cpu")
        print(device, task, channels, Path.cwd().name, file=file)
    try:
        os.rename(f"{folder}/trap", f"{folder}/sprung-{task}")
    except FileNotFoundError:
        return
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as started:
        yield started


def kernel(folder, cost="1"):
    return pooling_kernel(cost, f"import witness; witness.note({str(folder)!r}, channels)")


@pytest.fixture
def project(cluster, tmp_path):
    project = Project.with_kernel(tmp_path, CHANNELS)
    project.environment |= cluster.environment
    suite = HEADER + 'build = "cp made.txt witness.py"\n' + pooling_suite(CHANNELS)
    project.commit({"poolbench.toml": suite, "made.txt": WITNESS, "ops.py": kernel(tmp_path)})
    return project


def test_a_dirty_tree_is_compared_across_the_cluster_and_a_killed_worker_costs_nothing(
    cluster, project, tmp_path
):
    project.write({"ops.py": kernel(tmp_path, "1 + (channels == 3)")})
    (tmp_path / "trap").touch()
    with project.started("compare", "--ray", cluster.address, "--device", "auto", "--json") as command:
        while not (sprung := list(tmp_path.glob("sprung-*"))):
            assert command.poll() is None, command.stderr.read()
            time.sleep(0.1)
        killed = sprung[0].name.removeprefix("sprung-")
        os.kill(int(killed), signal.SIGKILL)
        stdout, stderr = command.communicate(timeout=600)
    assert command.returncode == 1, stderr
    comparison = json.loads(stdout)
    assert verdicts(comparison) == {1: "unchanged", 2: "unchanged", 3: "regressed"}
    assert project.stored_runs() == len(comparison["machines"])

    places, sides, turns = defaultdict(set), defaultdict(set), defaultdict(list)
    for device, task, channels, side in map(str.split, (tmp_path / "calls").read_text().splitlines()):
        if task != killed:
            places[int(channels)].add(device)
            sides[int(channels)].add(side)
            turns[device] += [task] * (turns[device][-1:] != [task])
    assert turns.keys() == {"wide:0", "narrow:0"}
    assert all(len(tasks) == len(set(tasks)) for tasks in turns.values()), "tasks overlapped on a device"
    for case in comparison["cases"]:
        (device,) = places[channels_of(case)]
        assert len(sides[channels_of(case)]) == 2
        assert f", {1 if device == 'narrow:0' else len(CORES)} core" in case["machine"]


def test_a_night_measures_the_suite_on_each_kind_of_machine(cluster, project):
    night = project.json("nightly", "--ray", cluster.address, "-k", "2x1x8x8")
    kinds = len({1, len(CORES)})
    assert (len(set(night["machines"])), night["measured"], night["unmeasured"]) == (kinds, kinds, 0)
