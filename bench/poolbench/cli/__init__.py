"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import os
import signal
import sys
import traceback
from types import FrameType
from typing import Annotated

import typer

from poolbench.cli import (
    alerts,
    database,
    exporting,
    importing,
    inspecting,
    measure,
    nightly,
    reporting,
    service,
    setup,
    speed,
)
from poolbench.errors import ExitStatus, ToolError
from poolservice.errors import ServiceError

app = typer.Typer(
    name="poolbench",
    help="Did this commit make any shape or dtype slower, or wrong?",
    epilog="Exit status: 0 clean, 1 regressed, 2 wrong use or tool error, 3 wrong or failed, 4 undecided.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    *(setup, measure, nightly, inspecting, speed, reporting),
    *(importing, exporting, service, alerts, database),
):
    app.add_typer(module.commands)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"poolbench {version('poolbench')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP on purpose.
            signal.signal(number, _interrupt)
    try:
        try:
            app(prog_name="poolbench")
        finally:
            print(end="", flush=True)  # Output that cannot be written is an error like any other.
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)
    except SystemExit as stop:
        # typer and rich answer a closed pipe with status 1, which here means a regression.
        sys.exit(ExitStatus.TOOL_ERROR if isinstance(stop.__context__, BrokenPipeError) else stop.code)
    except (ToolError, ServiceError, OSError, UnicodeError) as error:
        from poolbench.progress import say

        say(f"error: {error}")
        sys.exit(ExitStatus.TOOL_ERROR)
    except Exception:
        # Python would exit with 1, which here means a regression.
        traceback.print_exc()
        sys.exit(ExitStatus.TOOL_ERROR)
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try it once more as it exits, and then put 120 in place of the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _interrupt(_number: int, _frame: FrameType | None) -> None:
    """A CI system cancels a job with SIGTERM, which needs the same clean-up as Ctrl-C."""
    raise KeyboardInterrupt
