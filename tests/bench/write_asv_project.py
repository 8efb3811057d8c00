"""Add an asv project with the same cases to a repository that `poolbench calibrate --keep` left.

Usage: python tests/bench/write_asv_project.py FOLDER. Then run `asv continuous HEAD~ HEAD` in that folder.
"""

import json
import shlex
import site
import sys
from pathlib import Path

from poolbench.cases import expand
from poolbench.workspace import Workspace

HEADER = """import planted
import torch

torch.set_num_threads(1)
"""
BENCHMARK = """

class Case{number:03}_{name}:
    def setup(self):
        self.function = planted.{op}
        self.inputs = [torch.randn(shape).to(torch.{dtype}) for shape in {shapes}]
        if {layout!r} == "channels_last":
            self.inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in self.inputs]

    def time_it(self):
        self.function(*self.inputs, **{args})
"""
# Borrowing this environment's torch spares asv the time of installing it.
INSTALL = (
    "import pathlib, shutil, site, sys; target = site.getsitepackages()[0]; "
    "[shutil.copy(pathlib.Path(sys.argv[1], name), target) for name in ('planted.py', 'slowdowns.json')]; "
    "pathlib.Path(target, 'borrowed.pth').write_text(sys.argv[2])"
)


def write_asv_project(folder):
    cases = expand(Workspace(folder).file, "quick", cores=1)
    benchmarks = [
        BENCHMARK.format(number=number, name=case.params["shape"].partition(",")[0], **case.spec)
        for number, case in enumerate(cases)
    ]
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/__init__.py").touch()
    (folder / "benchmarks/cases.py").write_text(HEADER + "".join(benchmarks))
    settings = {
        "version": 1,
        "project": "planted",
        "repo": ".",
        "branches": ["main"],
        "environment_type": "virtualenv",
        "build_command": [],
        "uninstall_command": [],
        "install_command": [shlex.join(["python", "-c", INSTALL, "{build_dir}", site.getsitepackages()[0]])],
    }
    (folder / "asv.conf.json").write_text(json.dumps(settings))


if __name__ == "__main__":
    write_asv_project(Path(sys.argv[1]))
