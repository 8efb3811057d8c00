"""Where runs go: a database, or a poolbench server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from poolbench.ci import current_job
from poolbench.connection import Connection
from poolbench.errors import ToolError
from poolbench.machine import KnownMachines
from poolbench.outbox import Outbox
from poolbench.progress import say
from poolbench.workspace import Workspace
from poolservice.browsing import list_machines
from poolservice.compare.phrases import counted
from poolservice.compare.stored import compare_run
from poolservice.comparison import Comparison
from poolservice.errors import Forbidden, NotFound, ServiceError, Unavailable
from poolservice.listings import MachineInfo, MachineList, Receipt
from poolservice.run_format import Run
from poolservice.run_parts import upload_bodies
from poolservice.store import Store, open_store
from poolservice.store.database import sqlite_url

_PAGE = 1000
_HOW_TO_SEND = "The next measuring command sends it, and so does `poolbench upload` with the same options"

# Four tries in seven seconds outlast a restart. Sending a run again changes nothing.
patiently = retry(
    retry=retry_if_exception_type(Unavailable),
    stop=stop_after_attempt(4),
    wait=wait_exponential(),
    reraise=True,
)


@dataclass(frozen=True)
class InDatabase:
    store: Store

    @property
    def address(self) -> str:
        return self.store.database.label

    @patiently
    def add(self, run: Run) -> None:
        self.store.add_run(run)

    def compare(self, run: Run) -> Comparison:
        return compare_run(self.store, run.project, run.id)

    def machines(self, project: str, offset: int) -> MachineList:
        return list_machines(self.store, project, limit=_PAGE, offset=offset)


@dataclass(frozen=True)
class OnServer:
    client: Connection

    @property
    def address(self) -> str:
        return self.client.url

    @patiently
    def add(self, run: Run) -> None:
        for body in upload_bodies(run):
            self.client.send(Receipt, "POST", "runs", body)

    @patiently
    def compare(self, run: Run) -> Comparison:
        return self.client.get(Comparison, "compare", project=run.project, run=run.id)

    @patiently
    def machines(self, project: str, offset: int) -> MachineList:
        return self.client.get(MachineList, "machines", project=project, limit=_PAGE, offset=offset)


Destination: TypeAlias = InDatabase | OnServer


def database_url(workspace: Workspace, url: str | None) -> str:
    return url or sqlite_url(workspace.state_folder / "poolbench.db")


def open_database(workspace: Workspace, url: str | None) -> Store:
    return open_store(database_url(workspace, url))


@contextmanager
def connect(workspace: Workspace, db: str | None, server: str | None) -> Iterator[Destination]:
    """Open the server if one is named, and else the database. Needs no poolbench.toml."""
    if server:
        with Connection(server) as client:
            yield OnServer(client)
    else:
        with open_database(workspace, db) as store:
            yield InDatabase(store)


@contextmanager
def open_destination(workspace: Workspace, db: str | None, server: str | None) -> Iterator[Destination]:
    """Connect before measuring. Runs that did not arrive earlier go first, as one may be the baseline."""
    has_token = bool(os.environ.get("POOLBENCH_TOKEN", "").strip())
    if server and not has_token and (job := current_job()) and job.is_denied_secrets:
        say(f"{job.forge} gives this job no secrets, so the run is not sent to the server.")
        server = None
    with connect(workspace, db, server) as destination:
        if isinstance(destination, OnServer):
            destination.client.check_can_write(workspace.file.config.project)
        outbox = Outbox(workspace)
        if sent := outbox.send(destination, outbox.waiting(destination.address)):
            say(f"Sent {counted(sent, 'earlier run')} that had not arrived")
        workspace.known_machines = known_machines(destination, workspace.file.config.project)
        yield destination


def known_machines(destination: Destination, project: str) -> KnownMachines:
    found: list[MachineInfo] = []
    # A project appears with its first run, and a token that waits for its project may read nothing before.
    with suppress(NotFound, Forbidden):
        while page := destination.machines(project, len(found)).machines:
            found += page
    return {(machine.name, machine.device): machine.hardware for machine in found}


def deliver(workspace: Workspace, destination: Destination, *runs: Run) -> None:
    """Store runs. All are first kept in files, and each stays there until it has arrived."""
    outbox = Outbox(workspace)
    kept: dict[str, Path] = {}
    for run in runs:
        with suppress(OSError, ToolError):  # A full disk here must not keep it from a server elsewhere.
            kept[run.id] = outbox.keep(run, destination.address)
    problems = []
    for run in runs:
        path = kept.get(run.id)
        try:
            destination.add(run)
        except ServiceError as error:
            fate = (
                f"It is kept in {path}\n{_HOW_TO_SEND}" if path else "It could not be kept in a file either"
            )
            problems.append(f"{error}\nThe run was not stored. {fate}")
        else:
            if path:
                outbox.drop(path)
    if problems:
        raise ToolError("\n".join(problems))
