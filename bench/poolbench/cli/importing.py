"""`poolbench import`."""

import json
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option, Typer

from poolbench.cli import options
from poolservice.importers.choices import FormatName

commands = Typer()
_FORMATS = ", ".join(get_args(FormatName))


@commands.command("import")
def import_results(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files, folders, or zip or tar archives. - is stdin.")
    ],
    project: Annotated[
        str | None, Option(metavar="NAME", help="Default: the file's, or poolbench.toml's.")
    ] = None,
    commit: Annotated[
        str | None,
        Option(metavar="SHA", help="The commit that was measured; in a repository also HEAD or a tag."),
    ] = None,
    parent: Annotated[
        list[str] | None, Option(metavar="SHA", help="A parent of --commit, where git cannot say.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="DATE", help="The date of --commit, where git cannot say.")
    ] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="Default: the file's, or git's.")] = None,
    repository: Annotated[
        str | None,
        Option(metavar="URL", help="Its web page, for links to commits. Default: git's, or the file's."),
    ] = None,
    clean: Annotated[bool, Option("--clean", help="Count the results though the tree was dirty.")] = False,
    machine: Annotated[str | None, Option(metavar="NAME", help="Default: the file's.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Default: the file's, or cpu.")] = None,
    impl: Annotated[str | None, Option(metavar="NAME", help="The impl, where the file names none.")] = None,
    unit: Annotated[str | None, Option(metavar="NAME", help="The unit, where the file names none.")] = None,
    better: Annotated[
        list[str] | None,
        Option(
            metavar="[PATTERN=]WAY",
            help="lower or higher: for values that are no time or rate, or for all that match PATTERN.",
        ),
    ] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help=f"Default: told from the content. One of {_FORMATS}.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="HEADER=ROLE", help="What a CSV column holds: name, value, axis, ignore, commit..."),
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="point or comma, for CSV whose numbers do not show it.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Read and report, but store nothing.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print the report as JSON; with --dry-run, a list of the runs.")
    ] = False,
    db: options.Db = None,
    server: options.Server = None,
) -> None:
    """Store other tools' results, or a whole history of them."""
    from poolbench.importing import Importer, print_runs, show_report, store_runs
    from poolbench.workspace import Workspace

    importer = Importer(
        Workspace(Path.cwd()),
        project=project,
        commit=commit,
        parent=parent or [],
        time=time,
        branch=branch,
        repository=repository and repository.removesuffix("/"),
        clean=clean,
        machine=machine,
        device=device,
        impl=impl,
        unit=unit,
        better=better or [],
        format=format,
        column=column or [],
        decimal=decimal,
    )
    with importer.reading(files) as (batch, runs):
        if dry_run and as_json:
            print_runs(runs)
        batch.require_runs()
        if not dry_run:
            batch.report.created = store_runs(importer.workspace, db, server, batch, runs)
            if as_json:
                print(json.dumps(batch.report.model_dump()))
    show_report(batch.report, is_stored=not dry_run, to_stderr=as_json)
