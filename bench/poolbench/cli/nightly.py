"""`poolbench nightly`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError
from poolbench.settings import DEFAULT_SUITE, DEFAULT_TIMEOUT_S, Settings

commands = Typer()


@commands.command()
def nightly(
    suite: Annotated[
        str | None, Option(metavar="NAME", help="The suite to measure. Default: full, or else quick.")
    ] = None,
    filters: options.Filters = None,
    device: options.Device = "auto",
    budget: Annotated[
        float,
        Option(metavar="SECONDS", callback=options.seconds, help="Stop after this. The next run carries on."),
    ] = 4 * 3600,
    summary_file: Annotated[
        Path | None,
        Option(
            "--summary",
            metavar="FILE",
            dir_okay=False,
            callback=options.writable_file,
            help="Write the Markdown summary there. Default: .poolbench/nightly.md.",
        ),
    ] = None,
    ray: options.Ray = None,
    module: options.Module = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    machine: options.Machine = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Measure the default branch, then confirm and bisect what got worse, and alert."""
    started = time.monotonic()
    from poolbench.budget import Budget
    from poolbench.ci import append_job_summary
    from poolbench.destinations import open_destination
    from poolbench.nightly import default_tip, run_nightly
    from poolbench.nightly.showing import NightTerminal, as_markdown, failure_markdown
    from poolbench.rigs import open_rig
    from poolbench.workspace import Workspace
    from poolservice.errors import ServiceError

    workspace = Workspace(Path.cwd())
    summary_file = summary_file or workspace.state_folder / "nightly.md"
    summary_file.write_text("The nightly job did not finish. Its log says why.\n")  # Not last night's news.

    def publish(markdown: str) -> None:
        summary_file.write_text(markdown, encoding="utf-8")
        append_job_summary(markdown)

    try:
        suite = suite or ("full" if "full" in workspace.file.config.suites else DEFAULT_SUITE)
        settings = Settings(suite, filters or (), device, machine, module, timeout)
        tip = default_tip(workspace)
        with (
            open_rig(workspace, settings, ray, Budget(started + budget - time.monotonic())) as rig,
            open_destination(workspace, db, server) as destination,
        ):
            summary = run_nightly(rig, settings, tip, destination)
    except (ToolError, ServiceError) as error:
        publish(failure_markdown(error))
        raise
    summary.seconds = round(time.monotonic() - started, 1)
    if as_json:
        print(summary.model_dump_json(), flush=True)
    NightTerminal(stderr=as_json).show_night(summary)
    publish(as_markdown(summary, server))
    raise Exit(summary.status)
