"""`poolbench alerts` and `poolbench webhook`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from poolbench.cli import options
from poolbench.errors import ToolError

if TYPE_CHECKING:
    from poolbench.alerting import Alerts
    from poolservice.store import Store

commands = Typer()
alerts = Typer(help="List alerts, and say what became of them.", no_args_is_help=True, rich_markup_mode=None)
webhook = Typer(
    help="Manage where alerts are sent. Needs the database itself.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
commands.add_typer(alerts, name="alerts")
commands.add_typer(webhook, name="webhook")

Choice = StrEnum("Choice", ["open", "acknowledged", "accepted", "dismissed"])
State = StrEnum("State", ["open", "acknowledged", "accepted", "dismissed", "fixed"])
Form = StrEnum("Form", ["json", "slack"])
Project = Annotated[str | None, Option(metavar="NAME", help="Default: poolbench.toml's, or the only one.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Id = Annotated[int, Argument(metavar="ID", min=1, help="As `list` prints it.")]
_CASES_SHOWN = 40


@contextmanager
def _database(db: str | None, *, must_exist: bool = True) -> Iterator["Store"]:
    from poolbench.destinations import database_url
    from poolbench.workspace import Workspace
    from poolservice.store import open_store

    with open_store(database_url(Workspace(Path.cwd()), db), must_exist=must_exist) as store:
        yield store


@contextmanager
def _opened(project: str | None, db: str | None, server: str | None) -> Iterator[tuple["Alerts", str]]:
    from poolbench.alerting import AlertsInDatabase, AlertsOnServer
    from poolbench.connection import Connection
    from poolbench.exporting import DatabaseSource, ServerSource, Source
    from poolbench.workspace import Workspace

    def chosen(source: Source) -> str:
        names = [project] if project else source.projects()
        if len(names) > 1 and (workspace := Workspace(Path.cwd())).has_file:
            return workspace.file.config.project
        if len(names) != 1:
            raise ToolError(
                f"give --project: there {'are ' + ', '.join(names) if names else 'is no run yet'}"
            )
        return names[0]

    if server:
        with Connection(server) as client:
            yield AlertsOnServer(client), chosen(ServerSource(client))
    else:
        with _database(db) as store:
            yield AlertsInDatabase(store), chosen(DatabaseSource(store))


@alerts.command("list")
def list_alerts(
    state: Annotated[list[State] | None, Option(help="Only alerts in this state. Repeatable.")] = None,
    limit: Annotated[int, Option(min=0, max=1000, metavar="N", help="Alerts on a page.")] = 50,
    offset: Annotated[int, Option(min=0, metavar="N", help="Alerts to skip.")] = 0,
    project: Project = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: Json = False,
) -> None:
    """List alerts, the newest commit first."""
    from poolbench.alert_tables import AlertTerminal

    states: Any = [chosen.value for chosen in state or ()]
    with _opened(project, db, server) as (source, project):
        found = source.list(project, states=states, limit=limit, offset=offset, cases=None if as_json else 0)
    if as_json:
        print(found.model_dump_json())
    else:
        AlertTerminal().show_list(found, offset)


@alerts.command()
def show(
    alert_id: Id,
    project: Project = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: Json = False,
) -> None:
    """Show one alert with its cases and notes."""
    from poolbench.alert_tables import AlertTerminal

    with _opened(project, db, server) as (source, project):
        alert = source.read(project, alert_id)
    if as_json:
        print(alert.model_dump_json())
    else:
        AlertTerminal().show_alert(alert, _CASES_SHOWN)


@alerts.command("set")
def set_state(
    alert_id: Id,
    state: Annotated[Choice | None, Argument(help="Leave it out to add only a note.")] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Why, for whoever comes next.")] = None,
    project: Project = None,
    db: options.Db = None,
    server: options.Server = None,
    as_json: Json = False,
) -> None:
    """Change an alert's state, add a note, or both."""
    from pydantic import ValidationError

    from poolbench.alert_tables import AlertTerminal
    from poolservice.alert_format import StateChange

    try:
        change = StateChange.model_validate({"state": state and state.value, "note": note})
    except ValidationError as error:
        raise ToolError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    with _opened(project, db, server) as (source, project):
        alert = source.change(project, alert_id, change)
    if as_json:
        print(alert.model_dump_json())
    else:
        AlertTerminal().show_headline(alert)


@webhook.command()
def add(
    url: Annotated[str | None, Argument(help="Leave it out to keep it from the shell's history.")] = None,
    form: Annotated[Form | None, Option(help="Default: slack for Slack's addresses, else json.")] = None,
    project: Annotated[str | None, Option(metavar="NAME", help="Only this project's alerts.")] = None,
    dashboard: Annotated[str | None, Option(metavar="URL", help="The server's address, for links.")] = None,
    db: options.Db = None,
) -> None:
    """Send each alert that opens from now on to an address."""
    from poolservice.alerts.webhooks import add_webhook

    url = url or (getpass("Address: ") if sys.stdin.isatty() else sys.stdin.readline())
    chosen: Any = form and form.value
    with _database(db, must_exist=False) as store:
        number = add_webhook(store, url, form=chosen, project=project, dashboard=dashboard)
    print(f"Added webhook {number}. `poolbench webhook test {number}` tries it")


@webhook.command("list")
def list_webhooks(db: options.Db = None) -> None:
    """List webhooks, with what each was sent. Addresses are cut short."""
    from poolbench.progress import printable
    from poolservice.alerts.webhooks import shown_address
    from poolservice.store import webhooks

    with _database(db) as store, store.reader() as reader:
        found, tallies = webhooks.every(reader.connection), webhooks.tallies(reader.connection)
    for one in found:
        sent = ", ".join(f"{count:,} {status}" for status, count in sorted(tallies[one.id].items()))
        error = f" (last error: {one.last_error})" if one.last_error else ""
        scope = one.project or "all projects"
        print(printable(f"{one.id} {shown_address(one)} {one.form}, {scope}: {sent or 'nothing yet'}{error}"))
    if not found:
        print("There is no webhook. `poolbench webhook add` makes one")


@webhook.command()
def remove(webhook_id: Id, db: options.Db = None) -> None:
    """Remove a webhook, with the alerts that it is still owed."""
    from poolservice.store import webhooks

    with _database(db) as store:
        webhooks.remove(store.database, webhook_id)
    print(f"Removed webhook {webhook_id}")


@webhook.command("test")
def try_out(webhook_id: Id, db: options.Db = None) -> None:
    """Send a test message now."""
    from uuid import uuid4

    from poolservice.alerts.messages import trial_message
    from poolservice.alerts.webhooks import post
    from poolservice.store import webhooks

    with _database(db) as store, store.reader() as reader:
        found = webhooks.find(reader.connection, webhook_id)
    if error := post(found, trial_message(found), f"test-{uuid4()}").error:
        raise ToolError(f"webhook {webhook_id} did not take the message: {error}")
    print("Sent")


@webhook.command()
def send(db: options.Db = None) -> None:
    """Look for new alerts and send them. A server and `nightly` do this by themselves."""
    from poolbench.alerting import AlertsInDatabase
    from poolbench.exporting import DatabaseSource

    with _database(db) as store:
        AlertsInDatabase(store).notify(*DatabaseSource(store).projects())
