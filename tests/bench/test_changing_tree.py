"""A time belongs to the code that ran: not to a tree that changed meanwhile, nor to an old build."""

import os
import subprocess
import sys

import pytest
from scratch_project import HEADER, Project, pooling_kernel, pooling_suite

from poolbench.checkouts import check_out
from poolbench.comparing import compare_environments
from poolbench.errors import ToolError
from poolbench.running import measure_tree
from poolbench.trees import build_in_place, commit_tree, source_of, working_tree
from poolbench.workspace import Workspace
from poolservice.compare.pair import compare_pair
from poolservice.run_format import Run
from poolservice.store import open_store


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with Project.with_kernel(tmp_path_factory.mktemp("lab"), [1]).lab() as opened:
        yield opened


@pytest.fixture
def project(tmp_path):
    return Project.with_kernel(tmp_path, [1])


@pytest.fixture
def lab_in(shared_lab):
    """Return the one lab, moved to a project as it is now."""

    def moved(project):
        shared_lab.workspace = Workspace(project.root)
        vars(shared_lab).pop("helpers", None)
        return shared_lab

    return moved


def doing_once(project, command):
    """Return a kernel that runs a shell command in the project at its first call, as a user might."""
    mark = project.root.parent / "done"
    script = f"touch {mark}; cd '{project.root}'; {command}"
    return pooling_kernel(before=f"os.path.exists({str(mark)!r}) or os.system({script!r})")


def test_a_switch_of_branch_during_a_run_stores_nothing(project):
    project.git("switch", "-c", "wip")
    project.commit({"ops.py": pooling_kernel("300")})
    project.git("switch", "main")
    project.commit({"ops.py": doing_once(project, "git switch -q wip")})
    done = project.poolbench("run", "--json", status=2)
    assert "while the working tree was in use, so there is no verdict" in done.stderr
    assert (done.stdout, project.stored_runs()) == ("", 0)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("cp -p size.txt ../kept; echo 2 > size.txt; cp -p ../kept size.txt", "size.txt"),
        ("git switch -qc other; git switch -q main", "HEAD"),
        ("echo >> ignored.py", "ignored.py"),
    ],
)
def test_a_change_gives_no_verdict_even_if_it_is_undone_or_git_ignores_it(project, lab_in, command, named):
    kernel = "import ignored" + doing_once(project, command)
    project.commit({"ops.py": kernel, "size.txt": "1\n", ".gitignore": "ignored.py", "ignored.py": ""})
    lab = lab_in(project)
    with pytest.raises(ToolError, match=f"{named} (changed|moved) while the working tree was in use"):
        measure_tree(lab, working_tree(lab.workspace), processes=1)


def test_two_environments_need_one_tree_also_outside_git(tmp_path, lab_in):
    project = Project(tmp_path, with_git=False)
    kernel = doing_once(project, "echo >> ops.py").replace("from clock import spend", "spend = abs")
    project.write({"poolbench.toml": HEADER + pooling_suite([1]), "ops.py": kernel})
    with pytest.raises(ToolError, match=r"ops\.py changed while"):
        compare_environments(lab_in(project), sys.executable, sys.executable, 0.001)


def test_a_file_that_appears_during_a_run_makes_it_dirty(project, lab_in):
    project.commit({"ops.py": doing_once(project, "touch tuning.json")})
    lab = lab_in(project)
    tree = working_tree(lab.workspace)
    assert (tree.dirty, measure_tree(lab, tree, processes=1).dirty) == (False, True)


def test_an_edit_between_reading_a_tree_and_copying_it_is_not_cached(project, tmp_path):
    project.write({"ops.py": "first"})
    contents = Workspace(project.root).contents(None)
    project.write({"ops.py": "second"})
    with pytest.raises(ToolError, match=r"ops\.py changed while"):
        contents.write_to(tmp_path / "copy")


def test_an_edit_of_the_suites_own_functions_reaches_no_later_worker(project, lab_in):
    project.commit({"poolbench.toml": HEADER + pooling_suite([1], 'inputs = "made:x"'), "made.py": "first"})
    lab = lab_in(project)
    tree = check_out(lab, commit_tree(lab.workspace, "HEAD"))
    before = source_of(lab, lab.impls["mine"], tree)
    project.write({"made.py": "second"})
    assert source_of(lab, lab.impls["mine"], tree) == before
    assert before["helpers"]["made"]["content"] == "first"


@pytest.mark.parametrize(
    ("command", "dirty"),
    [
        ("echo $$ > stamp.txt; cp stamp.txt product", False),
        ("cp stamp.txt product; [ -e ../edited ] || { touch ../edited; echo 2 > stamp.txt; }", True),
    ],
)
def test_a_build_may_rewrite_files_and_an_edit_during_it_is_built_too(project, lab_in, command, dirty):
    project.commit({"poolbench.toml": f'{HEADER}build = "{command}"\n{pooling_suite([1])}', "stamp.txt": "1"})
    lab = lab_in(project)
    assert build_in_place(lab, lab.impls.values(), working_tree(lab.workspace)).dirty == dirty
    assert (project.root / "product").read_text() == (project.root / "stamp.txt").read_text()
    lab.workspace.watch.require_unchanged()


def test_a_build_is_used_again_only_with_the_same_compilers_and_flags(project, lab_in, tmp_path, monkeypatch):
    compiler = tmp_path / "bin/nvcc"
    project.write({"../bin/nvcc": f"#!/bin/sh\ncat {tmp_path}/version", "../version": "1"})
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", f"{compiler.parent}:{os.environ['PATH']}")
    config = f'{HEADER}build = "echo $IN_COMMAND"\n{pooling_suite([1])}'
    project.commit({"poolbench.toml": config, "sub/Makefile": "all:\n\techo $(IN_MAKEFILE)"})
    lab = lab_in(project)
    tree = commit_tree(lab.workspace, "HEAD")
    folders = [check_out(lab, tree).checkout]
    monkeypatch.setenv("UNRELATED", "1")
    assert check_out(lab, tree).checkout == folders[0]

    for name in ("CXXFLAGS", "NVCC_APPEND_FLAGS", "CXX", "IN_COMMAND", "IN_MAKEFILE"):
        monkeypatch.setenv(name, "other")
        folders.append(check_out(lab, tree).checkout)
    project.write({"../version": "2"})
    folders.append(check_out(lab, tree).checkout)
    assert len(set(folders)) == 7


def test_what_poolbench_itself_leaves_in_a_tree_does_not_make_it_dirty(project):
    side = {
        "commit": working_tree(Workspace(project.root)).commit,
        "results": [{"name": "a", "samples": [1]}],
    }
    run = Run(**side, base=side, id="1", project="demo", machine={"name": "m"})
    files = {"shard-1.json": run.to_json(), "runs": f"[{run.to_json()}]", "__pycache__/ops.pyc": ""}
    project.write(files | {"comparison.json": compare_pair(run).model_dump_json()})
    open_store(f"sqlite:///{project.root}/scratch.db").close()

    with subprocess.Popen(["tee", "log"], cwd=project.root, stdin=-1, stdout=-1, bufsize=0) as tee:
        tee.stdin.write(b"1")
        tee.stdout.read(1)
        workspace = Workspace(project.root)
        assert not working_tree(workspace).dirty
        tee.stdin.write(b"2")
    workspace.watch.require_unchanged()
    assert working_tree(Workspace(project.root)).dirty, "nothing says what the log is, once it is closed"
