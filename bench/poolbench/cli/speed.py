"""`poolbench speed`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ExitStatus, ToolError
from poolbench.settings import DEFAULT_SUITE, DEFAULT_TIMEOUT_S, Settings

commands = Typer()


@commands.command()
def speed(
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    random: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Draw N new cases, in place of a suite.")
    ] = None,
    seed: Annotated[int, Option(help="Of that draw.")] = 0,
    device: options.Device = "auto",
    peer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Only this built-in peer: compile, onnxruntime or cudnn. May be repeated."
        ),
    ] = None,
    processes: Annotated[int, Option(min=1, max=1000, help="Fresh processes for each case.")] = 3,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    as_json: options.Json = False,
) -> None:
    """Show each case beside its fastest peer and the floor that memory sets, worst first."""
    from poolbench import random_suite
    from poolbench.lab import Lab, open_lab
    from poolbench.running import measure_tree, peers_for_device
    from poolbench.speed_table import SpeedTerminal
    from poolbench.trees import working_tree
    from poolbench.workspace import Workspace
    from poolservice.speed import speed_report

    if random and suite != DEFAULT_SUITE:
        raise ToolError("give either --suite or --random, not both")
    workspace = Workspace(Path.cwd())
    settings = Settings(random_suite.SUITE if random else suite, filters or (), device, None, module, timeout)
    if random:
        with closing(Lab(workspace, settings, sys.executable)) as lab:
            workspace.file = random_suite.with_random_suite(workspace.file, random, seed, lab.on_gpu)
    with open_lab(workspace, settings) as lab:
        peers = peer or peers_for_device(lab)
        measured = measure_tree(lab, working_tree(workspace), peers, processes, with_kernels=False)
    report = speed_report(measured)
    if as_json:
        print(report.model_dump_json(), flush=True)
    SpeedTerminal(stderr=as_json).show_speed(measured, report)
    raise Exit(ExitStatus.CLEAN if all(case.status == "ok" for case in report.cases) else ExitStatus.BROKEN)
