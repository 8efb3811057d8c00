"""Refs, branches, shallow clones and checkouts, on real repositories."""

import pytest
from scratch_project import Project

from poolbench.comparing import resolve_trees
from poolbench.contents import _export, working_files
from poolbench.errors import ToolError
from poolbench.git import Repository
from poolbench.trees import working_tree
from poolbench.workspace import Workspace
from poolservice.run_format import Commit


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


def test_a_commit_of_the_default_branch_is_not_its_own_base(project, tmp_path):
    def base():
        return resolve_trees(Workspace(project.root), None, None)[0].sha

    pushed, parent, head = (project.commit(subject=f"No. {number}") for number in range(3))
    assert base() == parent
    project.git("update-ref", "refs/remotes/origin/main", pushed)
    assert base() == pushed
    project.git("update-ref", "refs/remotes/origin/main", head)
    assert base() == parent
    project.write({"new.py": ""})
    assert base() == head

    project.git("clone", "--depth=1", project.root.as_uri(), tmp_path / "clone")
    project.root = tmp_path / "clone"
    project.git("update-ref", "-d", "refs/remotes/origin/HEAD", "--no-deref")
    with pytest.raises(ToolError, match="git fetch --unshallow"):
        base()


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
    "name", ["ops.py", "new dir/kernel.cu", "tuning.json", "a.hip", "a.inc", "a.so", "CMakeLists.txt", "flag"]
)
def test_any_changed_or_new_file_makes_a_tree_dirty(project, name):
    assert not working_tree(Workspace(project.root)).dirty
    project.write({name: "{}"})
    assert working_tree(Workspace(project.root)).dirty


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_was_told_to_overlook_makes_a_tree_dirty(project, mark):
    project.git("update-index", mark, "ops.py")
    assert not working_tree(Workspace(project.root)).dirty
    project.write({"ops.py": "changed"})
    assert working_tree(Workspace(project.root)).dirty


def test_any_branch_name_and_any_date_fit_a_run(project):
    project.environment["GIT_COMMITTER_DATE"] = "@300000000000 +0000"
    project.commit()
    names = set()
    for branch in ("a" * 200 + "/" + "b" * 200, "a" * 200 + "/" + "b" * 199, "caf\udce9"):
        project.git("switch", "--quiet", "-c", branch)
        names.add(
            Commit.model_validate_json(working_tree(Workspace(project.root)).commit.model_dump_json()).branch
        )
    assert len(names) == 3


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
    assert project.root / "vendor/header.h" in set(working_files(Repository(project.root)))
