"""`poolbench speed`."""

from typer import Typer

commands = Typer()
