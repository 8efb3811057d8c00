"""The commands that front the service: `serve` and `token`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from poolbench.cli import options

commands = typer.Typer()
token = typer.Typer(help="Manage access tokens.", no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(token, name="token")


@commands.command()
def serve(
    host: Annotated[str, Option(help="Beyond loopback, reading needs a token too.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    db: options.Db = None,
) -> None:
    """Serve the API and the dashboard."""
    from poolbench.destinations import open_database
    from poolbench.workspace import Workspace
    from pooldash import server

    with open_database(Workspace(Path.cwd()), db) as store:
        server.serve(store, host=host, port=port, on_ready=lambda url: print(f"Serving on {url}", flush=True))


@token.command()
def create(
    name: Annotated[str, Argument(help="What the token is for.")],
    project: Annotated[str | None, Option(metavar="NAME", help="Limit it to one project.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Do not let it store runs.")] = False,
    db: options.Db = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from poolbench.destinations import open_database
    from poolbench.workspace import Workspace

    with open_database(Workspace(Path.cwd()), db) as store:
        print(store.create_token(name, project=project, read_only=read_only))
