"""`poolbench db`: looking after a database."""

from typer import Typer

commands = Typer()
