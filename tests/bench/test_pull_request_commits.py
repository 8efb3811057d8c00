"""Which two commits `compare` takes in the checkouts that GitHub and GitLab make for a pull request."""

import os
from types import SimpleNamespace

import pytest
from mock_forges import NUMBER, GitHub, GitLab
from report_kit import is_of_this_machine
from scratch_project import Project

from poolbench.comparing import resolve_trees
from poolbench.errors import ToolError
from poolbench.workspace import Workspace


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """`topic` has five commits since it left `release`, which is ahead of `main` and has moved on."""
    project = Project.with_kernel(tmp_path_factory.mktemp("origin"), [1])
    project.git("switch", "-c", "release")
    fork = project.commit(subject="Fork")
    project.git("switch", "-c", "topic")
    head = [project.commit(subject=f"No. {number}") for number in range(5)][-1]
    project.git("switch", "release")
    tip = project.commit(subject="Tip")
    project.git("switch", "-c", "proposed")
    project.git("merge", "--no-ff", "topic", "-m", "Merge")
    merge = project.git("rev-parse", "HEAD")
    project.git("switch", "release")
    project.commit(subject="Merged while the job waited")
    return SimpleNamespace(url=project.root.as_uri(), fork=fork, head=head, tip=tip, merge=merge)


@pytest.fixture
def sides(origin, tmp_path, monkeypatch):
    """Check a commit out as a runner does, and return the commits that `compare` would measure."""

    def check_out(forge, commit, depth=None, local_branch=None, **job):
        clone = Project(tmp_path)
        wanted = (
            [f"--depth={depth}", origin.url, commit]
            if depth
            else [origin.url, "+refs/heads/*:refs/remotes/origin/*"]
        )
        clone.git("fetch", *wanted)
        clone.git("checkout", *(["-B", local_branch] if local_branch else ["--detach"]), commit)
        for name in filter(is_of_this_machine, list(os.environ)):
            monkeypatch.delenv(name)
        usual = {"head": origin.head, "merge": origin.merge, "base": origin.fork, "target": "release"}
        for name, value in forge(tmp_path).job(**usual | job).items():
            monkeypatch.setenv(name, str(value))
        workspace = Workspace(clone.root)
        assert workspace.default_branch == "main"
        return [tree.commit for tree in resolve_trees(workspace, None, None)]

    return check_out


@pytest.mark.parametrize("forge", [GitHub, GitLab])
@pytest.mark.parametrize("depth", [None, 2])
def test_a_merge_commit_is_compared_with_the_target_that_it_holds(origin, sides, forge, depth):
    base, head = sides(forge, origin.merge, depth)
    assert (base.sha, head.sha, head.branch, head.merge_base) == (
        origin.tip,
        origin.merge,
        "topic",
        origin.tip,
    )


@pytest.mark.parametrize(("forge", "depth", "job"), [(GitHub, None, {}), (GitLab, 20, {"merge": None})])
def test_the_pushed_commit_is_compared_with_where_it_left_the_target(origin, sides, forge, depth, job):
    base, head = sides(forge, origin.head, depth, **job)
    assert (base.sha, head.sha, head.branch) == (origin.fork, origin.head, "topic")


@pytest.mark.parametrize("forge", [GitHub, GitLab])
@pytest.mark.parametrize("commit", ["head", "merge"])
def test_shallow_clone(origin, sides, forge, commit):
    with pytest.raises(ToolError, match=r"release.*`fetch-depth: 0`; GitLab: `GIT_DEPTH: 0`"):
        sides(forge, getattr(origin, commit), depth=1)


@pytest.mark.parametrize("forge", [GitHub, GitLab])
@pytest.mark.parametrize("local_branch", [None, "main"])
def test_a_forks_main_is_not_ours(origin, sides, forge, local_branch):
    base, head = sides(forge, origin.head, local_branch=local_branch, fork=True, source="main")
    assert (base.sha, head.branch) == (origin.fork, f"pull/{NUMBER}")


def test_a_container_that_cannot_see_the_event_still_finds_the_target(origin, sides, tmp_path):
    sides(GitHub, origin.merge)
    (tmp_path / "event.json").unlink()
    base, head = resolve_trees(Workspace(tmp_path / "a project"), None, None)
    assert (base.commit.sha, head.commit.branch) == (origin.tip, "topic")


def test_a_job_of_another_repository_says_nothing_of_this_one(tmp_path, monkeypatch):
    project = Project.with_kernel(tmp_path, [1])
    fork = project.git("rev-parse", "HEAD")
    project.git("switch", "-c", "mine")
    project.commit()
    for name, value in (GitLab(tmp_path).job(target="release") | {"CI_DEFAULT_BRANCH": "trunk"}).items():
        monkeypatch.setenv(name, value)
    base, head = resolve_trees(Workspace(project.root), None, None)
    assert (base.commit.sha, head.commit.branch) == (fork, "mine")
