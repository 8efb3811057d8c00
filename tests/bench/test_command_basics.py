"""What the command line answers before it measures anything."""

from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from poolbench.cli import app
from poolbench.errors import ToolError
from poolbench.progress import printable


def test_version():
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.stdout) == (0, f"poolbench {version('poolbench')}\n")


@pytest.mark.parametrize("command", ["compare", "bisect"])
@pytest.mark.parametrize(("ref", "ends"), [("v1.2..main", "v1.2 main"), ("a...b", "a b"), ("a..", "a HEAD")])
def test_a_range_is_answered_with_its_two_commits(command, ref, ends):
    with pytest.raises(ToolError, match=f"is a range. Give the two commits separately: {ends}$"):
        CliRunner().invoke(app, [command, ref], catch_exceptions=False)


def test_text_cannot_steer_a_terminal_or_a_job():
    assert printable("\x1b[2J a##[error]\n ::stop-commands::x at::max") == (
        "\\x1b[2J a## [error]\n : :stop-commands::x at::max"
    )
