"""`poolbench export`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from poolbench.cli import database, options
from poolbench.errors import ToolError

if TYPE_CHECKING:
    from poolbench.exporting import Source

commands = Typer()
_ALLOCATIONS_PER_COLLECTION = 100_000  # Rows are many small objects with no cycles.


class Format(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


@commands.command()
def export(
    file: Annotated[Path | None, Argument(help="FILE.csv or FILE.parquet. Default: stdout.")] = None,
    format: Annotated[Format | None, Option(help="Default: by the file's name, or csv.")] = None,
    project: database.Project = None,
    name: database.Name = None,
    impl: database.Impl = None,
    param: database.Params = None,
    machine: database.Machine = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Only series of this device.")] = None,
    commit: Annotated[str | None, Option(metavar="REF", help="Only runs of this commit.")] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="Only runs on this branch.")] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="Only the shards of this job.")] = None,
    run: Annotated[str | None, Option(metavar="ID", help="Only this run.")] = None,
    db: options.Db = None,
    server: options.Server = None,
) -> None:
    """Write stored results, with their samples, as CSV or Parquet."""
    from poolbench.exporting import Export
    from poolbench.progress import say
    from poolservice.browsing import Selection

    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    file = None if file == Path("-") else file
    format = format or _format_of(file)
    selection = Selection(
        **{"machine": machine, "device": device, "name": name, "impl": impl},
        **{"commit": commit, "branch": branch, "group": group, "run": run},
        param=param or (),
    )
    with _source(db, server) as source:
        names = [project] if project else source.projects()
        if len(names) != 1:
            raise ToolError(
                f"give --project: there {'are ' + ', '.join(names) if names else 'is no run yet'}"
            )
        table = Export(source, names[0], selection)
        with _whole_or_nothing(file) as output:
            (table.write_parquet if format is Format.PARQUET else table.write_csv)(output)
    say(f"Exported {table.count:,} result{'s' * (table.count != 1)}")


def _format_of(file: Path | None) -> Format:
    suffix = file.suffix.lower()[1:] if file else "csv"
    if suffix not in list(Format):
        raise ToolError(f"{file}: end the name in .csv or .parquet, or give --format")
    return Format(suffix)


@contextmanager
def _source(db: str | None, server: str | None) -> Iterator["Source"]:
    from poolbench.connection import Connection
    from poolbench.destinations import database_url
    from poolbench.exporting import DatabaseSource, ServerSource
    from poolbench.workspace import Workspace
    from poolservice.store import open_store

    if server:
        with Connection(server) as connection:
            yield ServerSource(connection)
    else:
        with open_store(database_url(Workspace(Path.cwd()), db), must_exist=True) as store:
            yield DatabaseSource(store)


@contextmanager
def _whole_or_nothing(file: Path | None) -> Iterator[IO[bytes]]:
    """An export that breaks off must not pass for a whole one, nor cost the file that was there."""
    if file is None:
        yield sys.stdout.buffer
    elif file.exists() and not file.is_file():  # Such as a pipe, which renaming would replace.
        with file.open("wb") as output:
            yield output
    else:
        file = file.resolve()
        if not file.parent.is_dir():
            raise ToolError(f"{file.parent} is no folder")
        with TemporaryDirectory(dir=file.parent, prefix=".export-") as folder:
            unfinished = Path(folder, file.name)
            with unfinished.open("wb") as output:
                yield output
            unfinished.replace(file)
