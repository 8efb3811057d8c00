"""Which of --db, --server and their variables a command follows."""

import pytest
from typer import BadParameter
from typer.main import get_command
from typer.testing import CliRunner

from poolbench.cli import app
from poolbench.errors import ToolError
from poolbench.outbox import Outbox
from poolbench.workspace import Workspace
from poolservice.run_format import Machine, Result, Run


def commands_with_both():
    commands = list(get_command(app).commands.values())
    for command in commands:
        commands += getattr(command, "commands", {}).values()
    return [command for command in commands if {"db", "server"} <= {p.name for p in command.params}]


@pytest.mark.parametrize("command", commands_with_both(), ids=lambda command: command.name)
def test_an_option_beats_a_variable_and_both_options_are_an_error(command, monkeypatch):
    monkeypatch.setenv("POOLBENCH_DB", "db variable")
    monkeypatch.setenv("POOLBENCH_SERVER", "server variable")
    required = ["open" if p.name == "state" else "1" for p in command.params if p.required]

    def chosen(*options):
        found = command.make_context(command.name, [*required, *options]).params
        return found["server"] or found["db"]

    assert chosen() == "server variable"
    assert chosen("--db", "typed") == "typed"
    assert chosen("--server", "typed") == "typed"
    for both in (["--db=a", "--server=b"], ["--server=b", "--db=a"]):
        with pytest.raises(BadParameter, match="either --db or --server"):
            chosen(*both)


def test_a_variable_does_not_draw_a_kept_run_away_from_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POOLBENCH_DB", f"sqlite:///{tmp_path}/shared.db")
    results = [Result(name="op", samples=[1.0])]
    outbox = Outbox(Workspace(tmp_path))
    path = outbox.keep(Run(id="1", project="p", commit=None, machine=Machine(name="m"), results=results), "a")
    with pytest.raises(ToolError, match="those meant for a"):
        CliRunner().invoke(app, ["upload"], catch_exceptions=False)
    assert outbox.waiting() == [path]
