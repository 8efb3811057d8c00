"""The commands for alerts."""

from typer import Typer

commands = Typer()
