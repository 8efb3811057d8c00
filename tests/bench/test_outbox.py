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
from poolservice import limits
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
    for kind in (InDatabase, OnServer):
        monkeypatch.setattr(kind.add.retry, "wait", wait_none())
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
    with pytest.raises(ToolError, match=f"Give --server or --db for those meant for {client.url}"):
        CliRunner().invoke(app, ["upload"], catch_exceptions=False)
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


def test_all_runs_are_kept_before_the_first_is_sent(workspace, store, monkeypatch):
    def interrupt(*_arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Store, "add_run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        deliver(workspace, InDatabase(store), run_named("1"), run_named("2"))
    assert [path.name for path in Outbox(workspace).waiting()] == ["unsent-1.json", "unsent-2.json"]


@pytest.fixture
def store(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/server.db") as opened:
        yield opened


@pytest.fixture
def server(store, monkeypatch):
    with Connection("http://127.0.0.1") as client:
        headers = {"Authorization": f"Bearer {store.create_token('ci')}"}
        monkeypatch.setattr(client, "_http", TestClient(create_app(store), client.url, headers=headers))
        yield OnServer(client)


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_upload_outlasts_a_short_outage(workspace, store, server, monkeypatch, is_remote):
    outages, add_run = [1, 2], Store.add_run

    def add_unless_down(store, run):
        if outages:
            raise Unavailable("database", f"down ({outages.pop()})")
        return add_run(store, run)

    monkeypatch.setattr(Store, "add_run", add_unless_down)
    deliver(workspace, server if is_remote else InDatabase(store), run_named("1"))
    assert (outages, stored(store)) == ([], ["1"])


@pytest.mark.parametrize("shard", [{}, {"group": "job", "shard": "1/2"}])
def test_a_run_too_large_for_one_upload_arrives_in_parts(workspace, store, server, monkeypatch, shard):
    def side(sha, names, time):
        samples = [[time + process / 1000] for process in range(6)]
        cases = [(name, impl) for name in names for impl in ("mine", "torch")]
        return {
            "commit": {"sha": sha},
            "results": [{"name": n, "impl": i, "samples": samples} for n, i in cases],
        }

    about = {"id": "1", "project": "demo", "machine": {"name": "m"}, **shard}
    run = Run(**about, **side("bbbb", "abcdef", 1.5), base=side("aaaa", "bcdefg", 1.0))
    monkeypatch.setattr(limits, "BODY_BYTES", len(run.to_json()) // 2)
    for _ in range(2):
        deliver(workspace, server, run)
    assert list(dict.fromkeys(stored(store))) == ["1#1/3", "1#2/3", "1#3/3"]
    found = server.compare(run)
    assert {case.name: case.verdict for case in found.cases} == {
        "a": "added",
        **dict.fromkeys("bcdef", "regressed"),
        "g": "removed",
    }
    assert len(found.peers) == 7
    store.withdraw_run("demo", "1#2/3")
    assert server.compare(run).headline.startswith("Incomplete")
