"""Narrower commands on a broken commit, with real workers."""

import shlex

from scratch_project import Project, pooling_kernel


def test_a_healthy_case_does_not_pass_a_broken_commit_and_the_fault_s_command_finds_it_later(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2])
    broken = project.commit({"ops.py": pooling_kernel("1 / (channels - 1)")})
    project.poolbench("run", "--processes", 1, "--machine", "box-b", status=3)
    narrow = project.json("compare", "HEAD~", "HEAD", "-k", "2x2x8x8", "--machine", "box-b", status=4)
    assert (narrow["summary"], narrow["elsewhere"]) == ({"unchanged": 1}, {"failed": 1})
    searched = project.poolbench("bisect", "HEAD~", "HEAD", "-k", "2x2x8x8", "--machine", "box-b", status=4)
    assert "has 1 failed elsewhere" in searched.stdout
    resumed = project.poolbench("run", "--commits", "HEAD~..", "--machine", "box-b", status=3)
    assert "1 already stored" in resumed.stdout

    project.commit({"ops.py": pooling_kernel()})
    fault = project.json("report", "--head", broken, status=3)["cases"][0]
    again = project.json(*shlex.split(fault["reproduce"])[1:], status=3)
    assert [(case["verdict"], case["machine"]) for case in again["cases"]] == [("failed", "box-b")]


def test_nor_does_it_pass_one_that_has_no_baseline(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2], cost="1 / (channels - 1)")
    project.poolbench("run", "--processes", 1, status=3)
    narrow = project.poolbench("run", "--processes", 1, "-k", "2x2x8x8", status=4)
    assert "has 1 failed elsewhere" in narrow.stdout
