"""`poolbench inspect`: works out its one or two sides, and compares their kernels."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel, Field

from poolbench.cases import expand, select
from poolbench.checkouts import check_out
from poolbench.errors import ToolError
from poolbench.inspection.binaries import binaries_under, holds_cuda
from poolbench.inspection.collecting import DEFAULT_ARCHITECTURE, Collector, of_files
from poolbench.inspection.occupancy import capability
from poolbench.lab import Lab
from poolbench.progress import say
from poolbench.settings import Settings
from poolbench.trees import Tree, build, commit_tree, working_tree
from poolbench.workspace import Workspace
from poolservice.compare.kernels import kernel_changes, summarise
from poolservice.compare.phrases import counted
from poolservice.comparison import KernelChange
from poolservice.kernel_facts import KernelFacts


class Inspection(BaseModel):
    """What `inspect --json` prints."""

    base: str | None = Field(description="A commit or a file. null if nothing was compared.")
    head: str
    summary: str
    kernels: list[KernelFacts] = Field(description="The head's.")
    changes: list[KernelChange] = Field(description="Kernels that differ, the worst first.")

    @property
    def has_faults(self) -> bool:
        return any(change.faults for change in self.changes)


def inspect_sides(
    workspace: Workspace, names: Sequence[str], settings: Settings, architecture: str | None
) -> Inspection:
    """`names` are up to two commits, or up to two files or folders."""
    are_files = {_is_file(workspace, name) for name in names}
    if len(are_files) > 1:
        raise ToolError(f"give two commits or two files: only one of {' and '.join(names)} is a file")
    if are_files == {True}:
        sides = [(name, _of_path(Path(name), architecture)) for name in names]
    else:
        sides = _of_project(workspace, names, settings, architecture)
    if not any(kernels for _, kernels in sides):
        raise ToolError(
            f"found no CUDA machine code{f' for {architecture}' * bool(architecture)} in {sides[-1][0]}. "
            "PTX alone is none: build for an architecture, as with -arch=sm_90"
            + ", in the impl's `build` command or when its module is imported"
            * (are_files != {True})
        )
    head, kernels = sides[-1]
    if len(sides) == 1:
        return Inspection(
            base=None, head=head, summary=counted(len(kernels), "kernel"), kernels=kernels, changes=[]
        )
    base, base_kernels = sides[0]
    changes = kernel_changes(base_kernels, kernels)
    differing = [change for change in changes if change.status != "same"]
    return Inspection(base=base, head=head, summary=summarise(changes), kernels=kernels, changes=differing)


def _is_file(workspace: Workspace, name: str) -> bool:
    """A commit wins over a file of the same name."""
    if workspace.repository and workspace.repository.find(name):
        return False
    if not Path(name).exists() and (
        workspace.repository is None or Path(name).suffix in (".so", ".o", ".cubin")
    ):
        raise ToolError(f"there is no file {name}")
    return Path(name).exists()


def _of_path(path: Path, architecture: str | None) -> list[KernelFacts]:
    if not path.is_dir() and not holds_cuda(path):
        raise ToolError(f"{path} holds no CUDA code. Give a cubin, a fatbin, an object file or a library")
    return of_files(binaries_under(path) if path.is_dir() else [path], architecture)


def _of_project(
    workspace: Workspace, refs: Sequence[str], settings: Settings, architecture: str | None
) -> list[tuple[str, list[KernelFacts]]]:
    head = commit_tree(workspace, refs[1]) if refs[1:] else working_tree(workspace)
    base = commit_tree(workspace, refs[0]) if refs else _default_base(workspace, head)
    cases = select(expand(workspace.file, settings.suite, cores=None), settings.filters)
    # Without a GPU to ask, torch.utils.cpp_extension cannot build unless it is told this.
    major, minor = divmod(capability(architecture or DEFAULT_ARCHITECTURE), 10)
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}")
    with closing(Lab(workspace, settings, sys.executable)) as lab:
        if base is None:
            build(lab, lab.impls.values(), head)
        trees = [check_out(lab, base), check_out(lab, head)] if base else [head]
        return [(tree.label, Collector(lab, tree).ask(cases, architecture)) for tree in trees]


def _default_base(workspace: Workspace, head: Tree) -> Tree | None:
    if head.commit is None or not workspace.has_file:
        return None
    try:
        sha = workspace.versioned().merge_base(head.commit.sha, workspace.default_branch)
    except ToolError as error:
        say(f"Nothing to compare with: {error}")
        return None
    return commit_tree(workspace, sha) if head.dirty or sha != head.commit.sha else None
