"""`poolbench import`."""

from typer import Typer

commands = Typer()
