"""`poolbench nightly`."""

from typer import Typer

commands = Typer()
