"""`poolbench db`, which looks after a database, and `poolbench upload`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError

if TYPE_CHECKING:
    from poolservice.store import Store

commands = Typer()
database = Typer(
    help="Back up, restore, move and tidy a database.", no_args_is_help=True, rich_markup_mode=None
)
commands.add_typer(database, name="db")

Project = Annotated[str | None, Option(metavar="NAME", help="Needed if the database has several.")]
RunId = Annotated[str, Argument(help="The run's id.")]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="Only series of this op or benchmark.")]
Impl = Annotated[str | None, Option("--impl", metavar="NAME", help="Only series of this impl.")]
Params = Annotated[list[str] | None, Option("--param", metavar="AXIS=VALUE", help="Only these. Repeatable.")]
Machine = Annotated[str | None, Option("--machine", metavar="NAME", help="Only series of this machine.")]
_LISTED = 20


def _url(db: str | None) -> str:
    from poolbench.destinations import database_url
    from poolbench.workspace import Workspace

    return database_url(Workspace(Path.cwd()), db)


@contextmanager
def _opened(db: str | None, project: str | None) -> Iterator[tuple["Store", str]]:
    from poolservice.store import open_store

    with open_store(_url(db), must_exist=True) as store:
        with store.reader() as reader:
            names = [reader.project(project).name] if project else [found.name for found in reader.projects()]
        if len(names) != 1:
            raise ToolError(f"give --project: the database has {', '.join(names) or 'no run yet'}")
        yield store, names[0]


@database.command()
def backup(file: Annotated[Path, Argument(help="A new file.")], db: options.Db = None) -> None:
    """Copy everything into one SQLite file. The server may keep running."""
    from poolservice.store.transfer import back_up

    print(f"Backed up {back_up(_url(db), file):,} results to {file}")


@database.command()
def restore(file: Annotated[Path, Argument(help="A backup.")], db: options.Db = None) -> None:
    """Fill an empty database from a backup."""
    from poolservice.store.database import sqlite_url
    from poolservice.store.transfer import copy_database

    print(f"Restored {copy_database(sqlite_url(file), _url(db)):,} results")


@database.command()
def move(to: Annotated[str, Argument(help="The URL of an empty database.")], db: options.Db = None) -> None:
    """Move everything to another database, such as from SQLite to Postgres. The server may keep running."""
    from poolservice.store.transfer import move_database

    moved = move_database(_url(db), to)
    print(f"Moved {moved:,} results. The old database takes no more writes; now set POOLBENCH_DB")


@database.command()
def thin(
    older_than: Annotated[
        float, Option(metavar="DAYS", min=0, help="Runs that arrived longer ago than this.")
    ],
    project: Project = None,
    db: options.Db = None,
) -> None:
    """Keep only each process's median in old runs. No verdict or history changes."""
    from poolservice.archiving import SECONDS_PER_DAY
    from poolservice.compare.phrases import counted

    with _opened(db, project) as (store, project):
        print(f"Thinned {counted(store.thin(project, time.time() - older_than * SECONDS_PER_DAY), 'run')}")


@database.command()
def withdraw(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="The runs' ids.")],
    delete: Annotated[bool, Option("--delete", help="Also erase their results, for good.")] = False,
    project: Project = None,
    db: options.Db = None,
) -> None:
    """Take bad runs out of every verdict, history and alert."""
    from poolservice.compare.phrases import counted

    with _opened(db, project) as (store, project):
        store.withdraw_run(project, *runs, erase=delete)
    done = counted(len(runs), "run")
    print(f"Deleted {done}" if delete else f"Withdrew {done}. `poolbench db reinstate` brings one back")


@database.command()
def reinstate(run: RunId, project: Project = None, db: options.Db = None) -> None:
    """Bring a withdrawn run back."""
    with _opened(db, project) as (store, project):
        store.reinstate_run(project, run)
    print("Reinstated the run")


@database.command()
def archive(
    idle_days: Annotated[
        float | None,
        Option(metavar="DAYS", min=0, help="Only series with no result in the latest so many days."),
    ] = None,
    name: Name = None,
    impl: Impl = None,
    param: Params = None,
    machine: Machine = None,
    project: Project = None,
    db: options.Db = None,
) -> None:
    """Take series out of lists and alerts. Their results stay."""
    with _opened(db, project) as (store, project):
        _set_archived(store, project, True, idle_days, name, impl, param, machine)


@database.command()
def unarchive(
    name: Name = None,
    impl: Impl = None,
    param: Params = None,
    machine: Machine = None,
    project: Project = None,
    db: options.Db = None,
) -> None:
    """Bring archived series back: all, or those that match."""
    with _opened(db, project) as (store, project):
        _set_archived(store, project, False, None, name, impl, param, machine)


def _set_archived(
    store: "Store",
    project: str,
    archived: bool,
    idle_days: float | None,
    name: str | None,
    impl: str | None,
    params: list[str] | None,
    machine: str | None,
) -> None:
    from poolbench.progress import printable
    from poolservice.archiving import set_archived
    from poolservice.browsing import Selection
    from poolservice.measurements import format_params

    selection = Selection(name=name, impl=impl, param=params or (), machine=machine)
    changed = set_archived(store, project, selection, archived, idle_days)
    for series, where in changed[:_LISTED]:
        print(printable(f"{series.name} {format_params(series.params)} ({series.impl} on {where.name})"))
    print(f"{'Archived' if archived else 'Brought back'} {len(changed):,} series")


@commands.command()
def upload(
    context: Context,
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Send the runs that --save wrote there instead.")
    ] = None,
    db: options.Db = None,
    server: options.Server = None,
) -> None:
    """Send the runs that could not be stored when they were measured."""
    from poolbench.destinations import connect, known_machines
    from poolbench.machine import filed_among
    from poolbench.outbox import Outbox
    from poolbench.reports.sources import read_runs
    from poolbench.workspace import Workspace
    from poolservice.compare.phrases import counted

    workspace = Workspace(Path.cwd())
    outbox, runs = Outbox(workspace), read_runs(files or ())
    with connect(workspace, db, server) as destination:
        if runs:
            for run in runs:
                destination.add(filed_among(known_machines(destination, run.project), run))
            print(f"Sent {counted(len(runs), 'run')}")
            return
        # Only an option sends a run to another place than the one that it was meant for.
        is_told = options.is_typed(context, "db") or options.is_typed(context, "server")
        paths = outbox.waiting(None if is_told else destination.address, refused_too=True)
        print(f"Sent {counted(outbox.send(destination, paths), 'run')}")
    if left := outbox.waiting():
        others = sorted({outbox.address_of(path) for path in left if path not in paths})
        advice = f". Give --server or --db for those meant for {', '.join(others)}" if others else ""
        raise ToolError(f"{counted(len(left), 'run')} could not be sent{advice}")
