"""`--shard`: how cases are dealt, and how the shards of a job are judged."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scratch_project import Project, channels_of, pooling_kernel, verdicts

from poolbench.cases import expand
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.reports.sources import from_files
from poolbench.settings import Settings, Shard
from poolbench.shards import put_in_group, split
from poolservice.compare.shards import join_runs
from poolservice.compare.stored import compare_group
from poolservice.errors import InvalidInput
from poolservice.kernel_facts import KernelFacts
from poolservice.run_format import Run
from poolservice.store import open_store

FILE = read_config(BUILT_IN_FILE, "built in")
FULL = expand(FILE, "full", cores=8)


def family(case):
    return case.without_params(["threads"]).key


@settings(derandomize=True, deadline=None, max_examples=15)
@given(count=st.integers(1, 40), random=st.randoms(use_true_random=True))
def test_each_case_is_in_one_shard_whatever_the_order_and_the_machine(count, random):
    shares = split(FULL, count)
    assert sorted(case.key for share in shares for case in share) == sorted(case.key for case in FULL)
    elsewhere = expand(FILE, "full", cores=1)
    random.shuffle(elsewhere)
    assert [set(map(family, s)) for s in split(elsewhere, count)] == [set(map(family, s)) for s in shares]


def test_shards_hold_about_as_many_cases_and_elements():
    shares = split(expand(FILE, "full", cores=None), 4)
    for weigh in (lambda case: 1, lambda case: math.prod(case.spec["shapes"][0])):
        loads = [sum(map(weigh, share)) for share in shares]
        assert max(loads) < 1.25 * min(loads)


def paired(shard, name, ratio=1.0, machine="m", head="bbbb", **fields):
    def side(sha, seconds, **fields):
        samples = [[seconds * (1 + pair / 1e4)] for pair in range(6)]
        return {"commit": {"sha": sha}, "results": [{"name": name, "samples": samples, **fields}]}

    names = {"id": name, "project": "p", "machine": {"name": machine}, "group": "g", "shard": shard}
    return Run(**names, **side(head, ratio, **fields), base=side("aaaa", 1.0))


@pytest.fixture
def compare_shards(tmp_path):
    def from_runs(runs):
        for number, run in enumerate(runs):
            (tmp_path / f"{number}.json").write_text(run.to_json())
        return from_files([str(tmp_path / f"{number}.json") for number in range(len(runs))])

    return from_runs


def test_a_shard_measured_twice_reads_the_same_from_files_in_any_order_and_from_a_store(
    compare_shards, tmp_path
):
    kernel = {"name": "pool", "impl": "default", "architecture": "sm_90", "registers": 40}
    slow = paired("1/2", "a", ratio=2)
    quick = paired("1/2", "a", ratio=1.7).model_copy(update={"id": "again"})
    other = paired("2/2", "b", machine="other")
    other.base.kernels, other.kernels = ([KernelFacts(**kernel, code=code)] for code in "xy")
    with open_store(f"sqlite:///{tmp_path}/runs.db") as store:
        for run in (slow, quick, other):
            store.add_run(run)
        stored = compare_group(store, "p", "g")
    assert (stored.cases[0].processes, len(stored.kernel_changes)) == (12, 1)
    for runs in ([slow, quick, other], [quick, slow, other]):
        assert compare_shards(runs) == stored


def test_a_job_passes_only_with_every_shard(compare_shards):
    first, second, third = paired("1/3", "a"), paired("2/3", "b", machine="other"), paired("3/3", "c")
    whole = compare_shards([third, first, second, first])
    assert (whole.outcome, whole.summary, len(whole.machines)) == ("clean", {"unchanged": 3}, 2)
    lacking = compare_shards([first, third, first])
    assert lacking.outcome == "undecided"
    assert "shard 2 of 3 is missing" in lacking.headline
    assert compare_shards([paired("1/3", "a", ratio=2)]).outcome == "regressed"
    with pytest.raises(InvalidInput, match="not one job"):
        compare_shards([first, second, paired("3/3", "c", head="cccc")])


def test_running_a_shard_again_does_not_clear_a_wrong_case():
    (joined,) = join_runs([paired("1/1", "a", status="wrong"), paired("1/1", "a")])
    assert [result.status for result in joined.results] == ["wrong"]


def test_the_shards_of_a_pipeline_are_judged_together_from_files_and_from_the_store(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2, 3, 4, 5])
    project.write({"ops.py": pooling_kernel("1 + (channels == 5)")})
    project.environment["GITHUB_RUN_ID"] = "77"
    files = [tmp_path / "first.json", tmp_path / "second.json"]

    first = project.json("compare", "--shard", "1/2", "--save", files[0], status=1)
    with project.store() as store:
        assert "shard 2 of 2 is missing" in compare_group(store, "demo", "77-compare-quick").headline
        project.environment["GITHUB_RUN_ATTEMPT"] = "2"
        second = project.json("compare", "--shard", "2/2", "--save", files[1])
        stored = compare_group(store, "demo", "77-compare-quick")

    assert sorted(map(channels_of, first["cases"] + second["cases"])) == [1, 2, 3, 4, 5]
    for whole in (stored, from_files(list(map(str, files)))):
        assert verdicts(whole.model_dump()) == dict.fromkeys(range(1, 5), "unchanged") | {5: "regressed"}
        assert "missing" not in whole.headline


def test_a_shard_of_other_cases_fills_no_gap_among_files(tmp_path):
    def judged(*groups):
        files = [tmp_path / f"{number}.json" for number in (1, 2)]
        for number, (file, group) in enumerate(zip(files, groups, strict=True), 1):
            run = paired(f"{number}/2", f"case{number}")
            file.write_text(run.model_copy(update={"group": group}).to_json())
        return from_files(list(map(str, files)))

    assert judged("77-compare-quick/a", "77-compare-quick/b").outcome == "clean"
    mixed = judged("77-compare-quick", "77-compare-full")
    assert mixed.outcome == "undecided"
    assert "shard 2 of 2 is missing from 77-compare-quick" in mixed.headline


def test_two_matrices_of_one_pipeline_are_not_judged_as_one(tmp_path, monkeypatch):
    def shard(number, variable, job, torch="2.13", python="3.11.1"):
        run = paired(None, f"{job}{torch}{number}")
        run.versions = {"torch": torch, "python": python}
        with monkeypatch.context() as patch:
            patch.setenv("CI_PIPELINE_ID", "77")
            patch.setenv(variable, job)
            return put_in_group([run], "compare", Settings(shard=Shard(number, 2)), None)[0]

    for names in (["gcc 1/2", "gcc 2/2"], ["gcc: [1]", "gcc: [2]"]):
        assert shard(1, "CI_JOB_NAME", names[0]).group == shard(2, "CI_JOB_NAME", names[1]).group
    first = shard(1, "GITHUB_JOB", "gcc")
    with open_store(f"sqlite:///{tmp_path}/runs.db") as store:
        store.add_run(first)
        assert "shard 2 of 2 is missing" in compare_group(store, "p", "77-compare-quick").headline
        store.add_run(shard(2, "GITHUB_JOB", "clang"))
        store.add_run(shard(2, "GITHUB_JOB", "gcc", torch="2.14"))
        assert "shard 2 of 2 is missing" in compare_group(store, "p", first.group).headline
        with pytest.raises(InvalidInput, match="several jobs share"):
            compare_group(store, "p", "77-compare-quick")
        store.add_run(shard(2, "GITHUB_JOB", "gcc", python="3.11.2"))
        assert compare_group(store, "p", first.group).outcome == "clean"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard", "0/2"], "count from 1"),
        (["--shard", "3/2"], "like 2/4"),
        (["--save", "no/such/folder.json"], "cannot write"),
        (["--commits", "HEAD"], "write a range"),
    ],
)
def test_wrong_use_is_refused_before_anything_is_measured(tmp_path, arguments, message):
    assert message in Project.with_kernel(tmp_path, [1]).poolbench("run", *arguments, status=2).stderr
