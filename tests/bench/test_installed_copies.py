"""An installed copy of the project must not be measured in the place of its commits."""

import shutil

import pytest
from scratch_project import HEADER, VIRTUAL_CLOCK, Project, pooling_kernel, pooling_suite

from poolbench.git import Repository
from poolbench.installed_copies import Packages


def test_an_adapter_that_imports_the_installed_package_gives_no_verdict(tmp_path):
    project = Project(tmp_path)
    files = {
        "poolbench.toml": HEADER + pooling_suite([1]),
        "clock.py": VIRTUAL_CLOCK,
        "ops.py": pooling_kernel("COST", "from pack.cost import COST"),
        "src/pack/__init__.py": "",
        "src/pack/cost.py": "COST = 1",
    }
    project.commit(files)
    shutil.copytree(project.root / "src", tmp_path / "site")
    project.environment["PYTHONPATH"] = f"{tmp_path / 'site'}:{project.environment.get('PYTHONPATH', '')}"
    project.poolbench("run", "--processes", 1)  # What is installed is this commit.

    project.commit({"src/pack/cost.py": "COST = 5"})
    for command in ("run", "compare"):
        refusal = project.poolbench(command, status=2).stderr
        assert f"pack was imported from {tmp_path / 'site' / 'pack'}" in refusal
        assert "`path` that leads to src/" in refusal
    assert project.stored_runs() == 1


@pytest.mark.parametrize(
    ("own", "installed", "is_mixed_up"),
    [
        ({"src/pack/__init__.py": "a"}, {"pack/__init__.py": "a"}, True),
        ({"src/pack/__init__.py": "a"}, {"pack/__init__.py": "b"}, False),
        ({"pack/__init__.py": "a", "pack/b.py": "a"}, {"pack/__init__.py": "b", "pack/b.py": "b"}, True),
        ({"ops/triton/__init__.py": ""}, {"triton/__init__.py": "", "triton/jit.py": ""}, False),
        ({"pack/__init__.py": "", "pack/six/__init__.py": "a"}, {"six/__init__.py": "a"}, False),
        ({"cuda/__init__.py": ""}, {"torch/__init__.py": "", "torch/cuda/__init__.py": ""}, False),
    ],
)
def test_a_copy_is_told_from_a_namesake(tmp_path, own, installed, is_mixed_up):
    project = Project(tmp_path)
    project.commit(own)
    project.write({f"../site/{name}": text for name, text in installed.items()})
    loaded = [str(tmp_path / "site" / name) for name in installed]
    assert bool(Packages(Repository(project.root)).mix_up(loaded, str(project.root))) == is_mixed_up


def test_a_package_of_the_working_tree_may_have_an_older_twin_there(tmp_path):
    project = Project(tmp_path)
    names = ["pack/__init__.py", "pack/ops.py"]
    project.commit({f"{folder}/{name}": folder for folder in ("legacy", "src") for name in names})
    loaded = [str(project.root / "src" / name) for name in names]
    assert Packages(Repository(project.root)).mix_up(loaded, None) is None
