"""Refs, branches, shallow clones and checkouts, on real repositories."""

import pytest
from scratch_project import Project

from poolbench.comparing import resolve_trees
from poolbench.contents import _export, _working_files
from poolbench.errors import ToolError
from poolbench.git import Repository
from poolbench.workspace import Workspace


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"):
        monkeypatch.delenv(name, raising=False)
    return Project.with_kernel(tmp_path, [1])


def test_a_shallow_clone_gets_the_fix_and_never_another_baseline(project, tmp_path):
    fork = project.git("rev-parse", "HEAD")
    project.git("switch", "-c", "topic")
    shas = [project.commit(subject=f"No. {number}") for number in range(5)]
    project.git("clone", "--depth=1", "--branch=topic", project.root.as_uri(), tmp_path / "clone")
    project.root = tmp_path / "clone"
    assert Repository(project.root).commit(shas[-1], "main").parents == [shas[-2]]

    assert "git fetch origin main:refs/remotes/origin/main" in project.poolbench("compare", status=2).stderr
    project.git("fetch", "--depth=1", "origin", "main:refs/remotes/origin/main")
    for ref in (None, "HEAD~3"):
        with pytest.raises(ToolError, match="git fetch --unshallow"):
            resolve_trees(Workspace(project.root), ref, None)
    project.git("fetch", "--unshallow")
    base, head = resolve_trees(Workspace(project.root), None, None)
    assert (base.commit.sha, base.commit.branch) == (fork, "main")
    assert (head.commit.branch, head.commit.merge_base) == ("topic", fork)


@pytest.mark.parametrize("ref", ["mian", "--all", "HEAD~9", "HEAD:ops.py"])
def test_a_missing_ref_is_named(project, ref):
    with pytest.raises(ToolError, match=f"^{ref}: no such commit.*git fetch"):
        resolve_trees(Workspace(project.root), ref, None)


def test_bisect_wants_the_older_commit_first(project):
    older, newer = project.commit(), project.commit()
    assert Repository(project.root).line_between(older, newer) == [older, newer]
    with pytest.raises(ToolError, match="older commit first"):
        Repository(project.root).line_between(newer, older)


def test_comparing_needs_a_repository_and_a_file(tmp_path):
    with pytest.raises(ToolError, match="not in a git repository"):
        Workspace(tmp_path).versioned()
    with pytest.raises(ToolError, match="poolbench init"):
        Workspace(Project(tmp_path).root).versioned()


@pytest.mark.parametrize(
    ("name", "dirty"), [("ops.py", True), ("new dir/kernel.cu", True), ("run.json", False), ("notes", False)]
)
def test_only_changes_that_could_be_measured_make_a_tree_dirty(project, name, dirty):
    project.write({name: "changed"})
    assert Repository(project.root).is_dirty() == dirty


def test_a_detached_head_takes_its_branch_from_ci(project, monkeypatch):
    project.git("switch", "--detach")
    sha = project.commit(subject="Ünïcode [b]")
    assert Repository(project.root).commit(sha, "main").branch is None
    monkeypatch.setenv("GITHUB_HEAD_REF", "feature")
    commit = Repository(project.root).commit(sha, "main")
    assert (commit.branch, commit.subject) == ("feature", "Ünïcode [b]")


def test_a_checkout_holds_its_submodules_at_the_pinned_commit(project, tmp_path):
    (tmp_path / "other").mkdir()
    library = Project(tmp_path / "other")
    library.commit({"header.h": "pinned"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "vendor")
    sha = project.commit()
    project.write({"vendor/header.h": "edited"})

    _export(Repository(project.root), sha, tmp_path / "checkout")
    assert (tmp_path / "checkout/vendor/header.h").read_text() == "pinned"
    assert project.root / "vendor/header.h" in set(_working_files(Repository(project.root)))
