"""The commands for getting started: `init` and `calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from poolbench.cli import options

commands = Typer()


@commands.command()
def init(
    module: Annotated[
        str | None, Option(metavar="NAME", help="The module with your ops. Default: the likeliest one here.")
    ] = None,
) -> None:
    """Write a starting poolbench.toml in this folder."""
    from poolbench.starter import write_starter

    print(write_starter(Path.cwd(), module))


@commands.command()
def calibrate(
    cases: Annotated[int, Option(min=10, max=2000, help="Cases in each report.")] = 60,
    reports: Annotated[int, Option(min=1, help="Comparisons to make, each on new cases.")] = 1,
    plant: Annotated[
        list[float] | None,
        Option(min=0, max=1000, metavar="PERCENT", help="Slow a sixth of the cases by this. Repeatable."),
    ] = None,
    all_cores: Annotated[bool, Option("--all-cores", help="Give each case a thread on every core.")] = False,
    seed: Annotated[int | None, Option(help="Draws the cases. Default: a new one.")] = None,
    keep: Annotated[
        Path | None, Option(metavar="FOLDER", help="Leave the repositories and their runs in this folder.")
    ] = None,
    budget: options.Budget = None,
    as_json: options.Json = False,
) -> None:
    """Count false flags and missed slowdowns on this machine's CPU."""
    from poolbench.calibration import Experiment, calibrate

    tally = calibrate(Experiment(cases, plant or (), all_cores, budget), reports, seed, keep)
    print(tally.model_dump_json() if as_json else tally.describe())
