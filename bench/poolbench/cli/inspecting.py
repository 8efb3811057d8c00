"""The command that reads CUDA machine code: `inspect`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ExitStatus
from poolbench.settings import DEFAULT_SUITE, DEFAULT_TIMEOUT_S, Settings

commands = Typer()


def _architecture(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"sm_[1-9][0-9]{1,2}[af]?", text):
        raise BadParameter("write it like sm_90")
    return text


def _commit_or_file(name: str | None) -> str | None:
    return name if name and "../" in name else options.one_commit(name)


@commands.command()
def inspect(
    base: Annotated[
        str | None,
        Argument(
            help="A commit, or a built file or folder. Default: the merge-base with the default branch.",
            callback=_commit_or_file,
        ),
    ] = None,
    head: Annotated[
        str | None,
        Argument(help="A second one. Default: the working tree.", callback=_commit_or_file),
    ] = None,
    suite: options.Suite = DEFAULT_SUITE,
    filters: options.Filters = None,
    architecture: Annotated[
        str | None,
        Option(
            "--arch",
            metavar="NAME",
            callback=_architecture,
            help="Default: all that a file holds, and sm_90 for kernels that are built on demand.",
        ),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Beside a named base, list every kernel too.")] = False,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    as_json: options.Json = False,
) -> None:
    """Show what CUDA kernels compile to, and what changed. Needs no GPU."""
    from poolbench.inspection.sides import inspect_sides
    from poolbench.inspection.table import InspectionTerminal
    from poolbench.workspace import Workspace

    settings = Settings(suite, filters or (), "cpu", module=module, timeout_s=timeout)
    found = inspect_sides(
        Workspace(Path.cwd()), [name for name in (base, head) if name], settings, architecture
    )
    if as_json:
        print(found.model_dump_json(), flush=True)
    InspectionTerminal(stderr=as_json).show_inspection(found, everything or base is None)
    raise Exit(ExitStatus.REGRESSED if found.has_faults else ExitStatus.CLEAN)
