"""`poolbench report`."""

from typer import Typer

commands = Typer()
