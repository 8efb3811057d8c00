"""The commands that measure: `run`, `compare` and `bisect`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError, exit_status
from poolbench.settings import DEFAULT_SUITE, DEFAULT_TIMEOUT_S, Settings

if TYPE_CHECKING:
    from poolservice.run_format import Run

commands = Typer()


def _document(runs: "Sequence[Run]") -> str:
    """A cluster of unlike machines gives a list."""
    text = ", ".join(measured.to_json() for measured in runs)
    return f"[{text}]" if runs[1:] else text


def _save(runs: "Sequence[Run]", files: Sequence[Path] | None) -> None:
    for file in files or ():
        try:
            file.write_text(_document(runs), encoding="utf-8")
        except OSError as error:
            raise ToolError(f"--save: cannot write to {file}: {error.strerror}") from None


@commands.command()
def run(
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    device: options.Device = "auto",
    peer: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also time a built-in peer: compile, onnxruntime or cudnn."),
    ] = None,
    processes: Annotated[
        int | None, Option(min=1, max=1000, help="Fresh processes for each case. Default: 6, or 4 on a GPU.")
    ] = None,
    commits: Annotated[
        str | None, Option(metavar="A..B", help="Fill in a history: measure each commit after A, up to B.")
    ] = None,
    budget_s: Annotated[
        float | None,
        Option(
            "--budget",
            metavar="SECONDS",
            callback=options.seconds,
            help="Stop after this, keep the cases that are measured, and exit with 4.",
        ),
    ] = None,
    shard: options.Shard = None,
    group: options.Group = None,
    ray: options.Ray = None,
    save: options.Save = None,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Measure the working tree beside torch and its stored baseline."""
    from poolbench.backfill import Backfill, commits_in
    from poolbench.budget import Budget
    from poolbench.destinations import deliver, open_destination
    from poolbench.jobs import Measure
    from poolbench.progress import printable, say
    from poolbench.rigs import open_rig
    from poolbench.shards import put_in_group
    from poolbench.tables import Terminal
    from poolbench.trees import working_tree
    from poolbench.workspace import Workspace

    workspace = Workspace(Path.cwd())
    settings = Settings(suite, filters or (), device, machine, module, timeout, shard)
    if budget_s and (commits or ray or shard):
        raise ToolError("--budget cuts one whole run short, so it takes no --commits, --ray or --shard")
    budget = Budget(budget_s, has_progress=True) if budget_s else None
    if commits:
        if group or save:
            raise ToolError("--commits stores a run for each commit, so it takes neither --group nor --save")
        shas = commits_in(workspace, commits)
        with (
            open_rig(workspace, settings, ray) as rig,
            open_destination(workspace, db, server) as destination,
        ):
            backfill = Backfill(destination, shas, peer or (), processes)
            documents = [measured.to_json() for measured in backfill.runs(rig) if as_json]
        if as_json:
            print(f"[{', '.join(documents)}]", flush=True)
        (say if as_json else print)(printable("\n".join(backfill.summary())))
        raise Exit(backfill.status)

    in_place = not (ray and workspace.has_file)
    with ExitStack() as held:
        with open_rig(workspace, settings, ray) as rig:
            destination = held.enter_context(open_destination(workspace, db, server))
            # Only now, as the user may have gone on editing while this command waited for the device.
            job = Measure(working_tree(workspace), peer or (), processes, in_place, budget=budget)
            runs = put_in_group(rig.measure(job), "run", settings, group)
        # Storing comes first, so that a closed pipe or a full disk costs no run.
        try:
            deliver(workspace, destination, *runs)
        finally:
            _save(runs, save)
            if as_json:
                print(_document(runs), flush=True)
        comparisons = [destination.compare(measured) for measured in runs]
    for measured, comparison in zip(runs, comparisons, strict=True):
        Terminal(stderr=as_json).show_run(measured, comparison)
    # A first run has no baseline, and has done all that it can. It still clears no bad news of its commit.
    outcomes = [found.outcome for found in comparisons if found.outcome != "no_baseline"]
    is_open = (budget and budget.has_cut) or any(found.elsewhere for found in comparisons)
    raise Exit(exit_status([*outcomes, "undecided"] if is_open else outcomes))


@commands.command()
def compare(
    base: Annotated[
        str | None,
        Argument(help="Default: the merge-base with the default branch.", callback=options.one_commit),
    ] = None,
    head: Annotated[
        str | None, Argument(help="Default: the working tree.", callback=options.one_commit)
    ] = None,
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
    shard: options.Shard = None,
    group: options.Group = None,
    ray: options.Ray = None,
    save: options.Save = None,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Measure two commits or two environments now, in pairs."""
    from poolbench.comparing import compare_environments, find_python, judge, resolve_trees
    from poolbench.destinations import deliver, open_destination
    from poolbench.jobs import MeasurePair
    from poolbench.lab import open_lab
    from poolbench.rigs import open_rig
    from poolbench.shards import put_in_group
    from poolbench.tables import Terminal
    from poolbench.workspace import Workspace
    from poolservice.comparison import Verdict

    workspace = Workspace(Path.cwd())
    settings = Settings(suite, filters or (), device, machine, module, timeout, shard)
    if base and (base_python or head_python):
        raise ToolError("compare either two commits or two environments, not both at once")
    if ray and (base_python or head_python):
        raise ToolError("--ray compares commits. It cannot send an environment to the cluster")

    with ExitStack() as held:
        if base_python or head_python:
            base_python = find_python("--base-python", base_python) if base_python else sys.executable
            head_python = find_python("--head-python", head_python) if head_python else sys.executable
            with open_lab(workspace, settings, head_python) as lab:
                destination = held.enter_context(open_destination(workspace, db, server))
                runs = [compare_environments(lab, base_python, head_python, budget)]
        else:
            job = MeasurePair(*resolve_trees(workspace, base, head), budget)
            with open_rig(workspace, settings, ray) as rig:
                destination = held.enter_context(open_destination(workspace, db, server))
                runs = rig.measure(job)
        runs = put_in_group(runs, "compare", settings, group)
        elsewhere: dict[Verdict, int] = {}
        try:
            deliver(workspace, destination, *runs)
            if runs[0].counts:
                elsewhere = destination.compare(runs[0]).elsewhere
        finally:
            _save(runs, save)
            comparison = judge(runs, elsewhere)
            if as_json:
                print(comparison.model_dump_json(), flush=True)
            Terminal(stderr=as_json).show_comparison(comparison, everything)
    raise Exit(exit_status([comparison.outcome]))


@commands.command()
def bisect(
    good: Annotated[str, Argument(help="A commit from before the regressions.", callback=options.one_commit)],
    bad: Annotated[str, Argument(help="A later commit that has them.", callback=options.one_commit)],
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
    from poolbench.comparing import judge
    from poolbench.destinations import deliver, open_destination
    from poolbench.rigs import open_rig
    from poolbench.tables import Terminal
    from poolbench.workspace import Workspace

    workspace = Workspace(Path.cwd())
    repository = workspace.versioned()
    line = repository.line_between(repository.resolve(good), repository.resolve(bad))
    settings = Settings(suite, filters or (), device, machine, module, timeout)
    with open_rig(workspace, settings) as rig, open_destination(workspace, db, server) as destination:
        bisector = Bisector(rig, budget)
        (measured,) = bisector.measure(line[0], line[-1])
        deliver(workspace, destination, measured)
        ends = judge([measured], destination.compare(measured).elsewhere)
        bisection = bisector.search(line, ends.cases)
    if as_json:
        print(bisection.model_dump_json(), flush=True)
    Terminal(stderr=as_json).show_bisection(ends, bisection)
    raise Exit(exit_status([ends.outcome]))
