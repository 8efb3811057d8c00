"""`poolbench export`."""

from typer import Typer

commands = Typer()
