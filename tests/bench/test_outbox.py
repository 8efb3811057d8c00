"""A run that could not be stored is kept, and sent later."""

import socket

import pytest
from fastapi.testclient import TestClient
from tenacity import wait_none
from typer.testing import CliRunner

from poolbench.cli import app
from poolbench.connection import Connection
from poolbench.destinations import InDatabase, OnServer, deliver, open_destination
from poolbench.errors import ToolError
from poolbench.outbox import Outbox
from poolbench.workspace import Workspace
from pooldash.server import create_app
from poolservice.errors import Unavailable
from poolservice.run_format import Machine, Result, Run, parse_run
from poolservice.store import Store, open_store


def run_named(name, sample=1.0):
    results = [Result(name="op", samples=[sample])]
    return Run(id=name, project="demo", commit=None, machine=Machine(name="m"), results=results)


def stored(store):
    with store.reader() as reader:
        return [run.name for project in reader.projects() for run in reader.runs(project)]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(OnServer.add.retry, "wait", wait_none())
    return Workspace(tmp_path)


def fail_to_deliver(workspace, url, run, monkeypatch, error):
    def fail(*_arguments):
        raise error

    with open_store(url) as store, monkeypatch.context() as patch:
        patch.setattr(Store, "add_run", fail)
        with pytest.raises((ToolError, KeyboardInterrupt)):
            deliver(workspace, InDatabase(store), run)


def test_a_run_that_no_server_took_goes_only_where_it_is_told(workspace, database_url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = Connection(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with client, pytest.raises(ToolError, match=r"(?s)cannot reach.*kept in"):
            deliver(workspace, OnServer(client), run_named("1"))
    assert parse_run((workspace.state_folder / "unsent-1.json").read_text()) == run_named("1")
    with open_destination(workspace, database_url, None) as elsewhere:
        assert stored(elsewhere.store) == []
        done = CliRunner().invoke(app, ["upload", "--db", database_url], catch_exceptions=False)
        assert (done.stdout, stored(elsewhere.store)) == ("Sent 1 run\n", ["1"])
    assert list(workspace.state_folder.glob("unsent*")) == []


@pytest.mark.parametrize("error", [Unavailable("database", "disk full"), KeyboardInterrupt()])
def test_the_next_command_sends_it(workspace, database_url, monkeypatch, error):
    fail_to_deliver(workspace, database_url, run_named("1"), monkeypatch, error)
    with open_destination(workspace, database_url, None) as destination:
        deliver(workspace, destination, run_named("2"))
        assert stored(destination.store) == ["1", "2"]
    assert list(workspace.state_folder.glob("unsent*")) == []


def test_a_refused_run_is_kept_and_holds_up_no_other(workspace, database_url, monkeypatch, capsys):
    for name in "12":
        fail_to_deliver(workspace, database_url, run_named(name), monkeypatch, KeyboardInterrupt())
    with open_store(database_url) as store:
        store.add_run(run_named("1", sample=2.0))
    with open_destination(workspace, database_url, None) as destination:
        assert stored(destination.store) == ["1", "2"]
    assert "other content" in capsys.readouterr().err
    assert [path.name for path in Outbox(workspace).waiting()] == ["unsent-1.json"]


def test_an_upload_outlasts_a_short_outage(workspace, tmp_path, monkeypatch):
    outages, add_run = [1, 2], Store.add_run

    def add_unless_down(store, run):
        if outages:
            raise Unavailable("database", f"down ({outages.pop()})")
        return add_run(store, run)

    monkeypatch.setattr(Store, "add_run", add_unless_down)
    with open_store(f"sqlite:///{tmp_path}/server.db") as store:
        with Connection("http://127.0.0.1") as client:
            headers = {"Authorization": f"Bearer {store.create_token('ci')}"}
            monkeypatch.setattr(client, "_http", TestClient(create_app(store), client.url, headers=headers))
            deliver(workspace, OnServer(client), run_named("1"))
        assert (outages, stored(store)) == ([], ["1"])
