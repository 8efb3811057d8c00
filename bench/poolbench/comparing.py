"""`poolbench compare`: works out the two sides, and has them measured."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from poolbench.checkouts import check_out
from poolbench.errors import ToolError
from poolbench.lab import Lab
from poolbench.pairing import Pairing, Variant
from poolbench.progress import say
from poolbench.storable import storable_name
from poolbench.trees import Tree, build_commands, commit_tree, working_tree
from poolbench.workspace import Workspace
from poolservice.compare.pair import compare_parts
from poolservice.compare.report import qualify
from poolservice.comparison import Comparison, Verdict
from poolservice.run_format import Run


def resolve_trees(workspace: Workspace, base_ref: str | None, head_ref: str | None) -> tuple[Tree, Tree]:
    """By default the head is the working tree, and the base its merge-base with the default branch."""
    repository = workspace.versioned()
    head_sha = repository.resolve(head_ref or "HEAD")
    head = commit_tree(workspace, head_ref) if head_ref else working_tree(workspace)
    base = commit_tree(workspace, base_ref or repository.merge_base(head_sha, workspace.default_branch))
    if not base_ref and base.sha == head.sha:  # Any commit would pass against itself.
        base = commit_tree(workspace, repository.before(head_sha, workspace.default_branch))
        say(f"{head.label} is on the default branch and has no local changes, so the base is {base.label}")
    if base.sha == head.sha:
        say(f"Both sides are {base.label}")
    return base, head


def judge(runs: Sequence[Run], elsewhere: Mapping[Verdict, int]) -> Comparison:
    """Judge one command's pairs. They do not pass a commit that has bad news `elsewhere`."""
    comparison = compare_parts(runs)
    return qualify(comparison, None, elsewhere) if comparison.outcome == "clean" else comparison


def compare_trees(lab: Lab, base: Tree, head: Tree, budget_s: float | None) -> Run:
    base_side, head_side = (Variant(check_out(lab, tree)) for tree in (base, head))
    return Pairing(lab, budget_s).measure(base_side, head_side, compare_command(base, head))


def compare_command(base: Tree, head: Tree) -> list[str]:
    return ["compare", *(tree.commit.sha[:12] for tree in (base, head) if tree.commit and not tree.dirty)]


def find_python(option: str, name: str) -> str:
    """Accept an interpreter or a virtual environment. Following its link would lead out of the latter."""
    found = shutil.which(Path(name, "bin", "python")) or shutil.which(name)
    if found is None:
        raise ToolError(f"{option}: {name} is neither a Python interpreter nor a virtual environment")
    return str(Path(found).absolute())


def compare_environments(lab: Lab, base_python: str, head_python: str, budget_s: float | None) -> Run:
    """Measure the working tree under two interpreters."""
    tree = working_tree(lab.workspace)
    sides = []
    for python in (base_python, head_python):
        label = storable_name(f"torch {lab.survey(python)['versions']['torch']} ({python})")
        # What is built against one torch may not load under another.
        own = check_out(lab, tree, python) if build_commands(lab.impls.values()) else tree
        sides.append(Variant(own, python, label))
    command = ["compare", "--base-python", base_python, "--head-python", head_python]
    return Pairing(lab, budget_s).measure(sides[0], sides[1], command)
