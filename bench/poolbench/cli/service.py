"""The commands that front the service: `serve`, `token` and `project`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError

if TYPE_CHECKING:
    from poolservice.store import Store

commands = Typer()
token = Typer(help="Manage access tokens.", no_args_is_help=True, rich_markup_mode=None)
project = Typer(help="Choose who may read a project.", no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(token, name="token")
commands.add_typer(project, name="project")

ProjectName = Annotated[str, Argument(help="A project that has a run.")]


def _open(db: str | None, *, must_exist: bool = True) -> "Store":
    from poolbench.destinations import database_url
    from poolbench.workspace import Workspace
    from poolservice.store import open_store

    return open_store(database_url(Workspace(Path.cwd()), db), must_exist=must_exist)


def _print_table(*rows: Sequence[str]) -> None:
    from poolbench.progress import printable

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


def _day(seconds: float | None) -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds, UTC).date().isoformat()


@commands.command()
def serve(
    host: Annotated[
        str, Option(envvar="POOLBENCH_LISTEN_HOST", help="Beyond loopback, reading needs a token too.")
    ] = "127.0.0.1",
    # Not POOLBENCH_PORT: Kubernetes sets that by itself, to a URL, beside a service named poolbench.
    port: Annotated[
        int, Option(envvar="POOLBENCH_LISTEN_PORT", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    private: Annotated[
        bool,
        Option(
            "--private", envvar="POOLBENCH_PRIVATE", help="Need a token from readers on this machine too."
        ),
    ] = False,
    db: options.Db = None,
) -> None:
    """Serve the API and the dashboard."""
    from pooldash import server

    def announce(url: str) -> None:
        print(f"Serving on {url}", flush=True)

    with _open(db, must_exist=False) as store:
        server.serve(store, host=host, port=port, private=private, on_ready=announce)


@token.command()
def create(
    name: Annotated[str, Argument(help="What the token is for.")],
    project: Annotated[
        str | None, Option(metavar="NAME", help="Default: the first project that it writes to.")
    ] = None,
    all_projects: Annotated[
        bool, Option("--all-projects", help="Let it write and delete in every project.")
    ] = False,
    read_only: Annotated[bool, Option("--read-only", help="Do not let it change anything.")] = False,
    db: options.Db = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from poolbench.progress import say

    if project is not None and all_projects:
        raise ToolError("give --project or --all-projects, not both")
    with _open(db, must_exist=False) as store:
        print(store.create_token(name, project=project, read_only=read_only, all_projects=all_projects))
    if not (project or read_only or all_projects):
        say("This token will belong to the first project that it writes to.")


@token.command("list")
def list_tokens(db: options.Db = None) -> None:
    """List the tokens, without their secrets."""
    from poolservice.store import tokens

    with _open(db) as store:
        found = tokens.list_tokens(store.database)
    rows = (
        (
            str(t.id),
            t.name,
            t.project or ("(first)" if t.awaits_project else "(all)"),
            "read" if t.read_only else "write",
            *map(_day, t[-2:]),
        )
        for t in found
    )
    _print_table(("number", "name", "project", "may", "created", "revoked"), *rows)


@token.command()
def revoke(
    which: Annotated[str, Argument(help="Its number, its name, or the token itself.")], db: options.Db = None
) -> None:
    """Stop a token from working, at once, in browsers too."""
    from poolservice.store.tokens import revoke_token

    with _open(db) as store:
        revoked = revoke_token(store.database, which)
    print(f"Revoked token {revoked.id}, {revoked.name!r}")


@project.command("list")
def list_projects(db: options.Db = None) -> None:
    """List the projects, and who may read them."""
    with _open(db) as store, store.reader() as reader:
        rows = sorted((found.name, "public" if found.public else "private") for found in reader.projects())
    _print_table(("name", "access"), *rows)


@project.command()
def public(name: ProjectName, db: options.Db = None) -> None:
    """Let anyone read a project. Writing still needs a token."""
    with _open(db) as store:
        store.set_public(name, True)
    print(f"Anyone who reaches the server may now read {name!r}")


@project.command()
def private(name: ProjectName, db: options.Db = None) -> None:
    """Need a token to read a project, as by default."""
    with _open(db) as store:
        store.set_public(name, False)
    print(f"Beyond loopback, reading {name!r} now needs a token")
