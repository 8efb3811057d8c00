"""The commands that measure: `run`, `compare` and `bisect`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ExitStatus, ToolError
from poolbench.settings import DEFAULT_SUITE, DEFAULT_TIMEOUT_S, Settings

commands = Typer()
_STATUS = {"broken": ExitStatus.BROKEN, "regressed": ExitStatus.REGRESSED, "clean": ExitStatus.CLEAN}


def _one_commit(ref: str | None) -> str | None:
    # Git allows ".." in no name, only in a search for a commit's message.
    if ref and ".." in ref and not ref.startswith(":/") and "^{/" not in ref:
        older, newer = (end or "HEAD" for end in re.split(r"\.{2,}", ref, maxsplit=1))
        raise ToolError(f"{ref} is a range. Give the two commits separately: {older} {newer}")
    return ref


@commands.command()
def run(
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    device: options.Device = "auto",
    peer: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also time a built-in peer: compile is torch.compile.")
    ] = None,
    processes: Annotated[
        int | None, Option(min=1, max=1000, help="Fresh processes for each case. Default: 6, or 4 on a GPU.")
    ] = None,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Measure the working tree beside torch and its stored baseline."""
    from poolbench.destinations import deliver, open_destination
    from poolbench.lab import open_lab
    from poolbench.running import measure_tree
    from poolbench.tables import Terminal
    from poolbench.trees import working_tree
    from poolbench.workspace import Workspace

    workspace = Workspace(Path.cwd())
    settings = Settings(suite, filters or (), device, machine, module, timeout)
    with open_lab(workspace, settings) as lab, open_destination(workspace, db, server) as destination:
        measured = measure_tree(lab, working_tree(workspace), peer or (), processes)
        if as_json:
            print(measured.to_json(), flush=True)
        deliver(workspace, destination, measured)
        comparison = destination.compare(measured)
    Terminal(stderr=as_json).show_run(measured, comparison)
    raise Exit(_STATUS.get(comparison.outcome, ExitStatus.CLEAN))


@commands.command()
def compare(
    base: Annotated[
        str | None, Argument(help="Default: the merge-base with the default branch.", callback=_one_commit)
    ] = None,
    head: Annotated[str | None, Argument(help="Default: the working tree.", callback=_one_commit)] = None,
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    device: options.Device = "auto",
    budget: options.Budget = None,
    base_python: Annotated[
        str | None, Option(metavar="PATH", help="Compare two environments: the base's interpreter.")
    ] = None,
    head_python: Annotated[
        str | None, Option(metavar="PATH", help="The head's interpreter. Either defaults to poolbench's own.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="List unchanged cases too.")] = False,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Measure two commits or two environments now, in pairs."""
    from poolbench.comparing import compare_environments, compare_trees, find_python, resolve_trees
    from poolbench.destinations import deliver, open_destination
    from poolbench.lab import open_lab
    from poolbench.tables import Terminal
    from poolbench.workspace import Workspace
    from poolservice.compare.pair import compare_pair

    workspace = Workspace(Path.cwd())
    settings = Settings(suite, filters or (), device, machine, module, timeout)
    if base and (base_python or head_python):
        raise ToolError("compare either two commits or two environments, not both at once")
    trees = None if base_python or head_python else resolve_trees(workspace, base, head)
    base_python = find_python("--base-python", base_python) if base_python else sys.executable
    head_python = find_python("--head-python", head_python) if head_python else sys.executable

    with open_lab(workspace, settings, head_python) as lab, open_destination(workspace, db, server) as place:
        if trees:
            measured = compare_trees(lab, *trees, budget)
        else:
            measured = compare_environments(lab, base_python, head_python, budget)
        comparison = compare_pair(measured)
        if as_json:
            print(comparison.model_dump_json(), flush=True)
        Terminal(stderr=as_json).show_comparison(comparison, everything)
        deliver(workspace, place, measured)
    raise Exit(_STATUS.get(comparison.outcome, ExitStatus.UNDECIDED))


@commands.command()
def bisect(
    good: Annotated[str, Argument(help="A commit from before the regressions.", callback=_one_commit)],
    bad: Annotated[str, Argument(help="A later commit that has them.", callback=_one_commit)],
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    device: options.Device = "auto",
    budget: options.Budget = None,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Name the commit behind each regression."""
    from poolbench.bisecting import Bisector
    from poolbench.destinations import deliver, open_destination
    from poolbench.lab import open_lab
    from poolbench.tables import Terminal
    from poolbench.workspace import Workspace
    from poolservice.compare.pair import compare_pair

    workspace = Workspace(Path.cwd())
    repository = workspace.versioned()
    line = repository.line_between(repository.resolve(good), repository.resolve(bad))
    settings = Settings(suite, filters or (), device, machine, module, timeout)
    with open_lab(workspace, settings) as lab, open_destination(workspace, db, server) as destination:
        bisector = Bisector(lab, line, budget)
        measured = bisector.measure_ends()
        ends = compare_pair(measured)
        bisection = bisector.search(ends)
        if as_json:
            print(bisection.model_dump_json(), flush=True)
        Terminal(stderr=as_json).show_bisection(ends, bisection)
        deliver(workspace, destination, measured)
    raise Exit(_STATUS.get(ends.outcome, ExitStatus.UNDECIDED))
