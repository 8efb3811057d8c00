"""Runs on their way to a store. Measuring may take hours, so a run stays on disk until it has arrived."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from poolbench.progress import say
from poolbench.workspace import Workspace
from poolservice.errors import Conflict, InvalidInput, ServiceError, TooLarge
from poolservice.run_format import Run, parse_run


class Receiver(Protocol):
    def add(self, run: Run) -> None: ...


class Outbox:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def keep(self, run: Run, address: str) -> Path:
        path = self._workspace.state_folder / f"unsent-{run.id}.json"
        path.with_suffix(".to").write_text(address, encoding="utf-8")
        with path.with_suffix(".part").open("w", encoding="utf-8") as file:
            file.write(run.to_json())
            file.flush()
            os.fsync(file.fileno())
        return path.with_suffix(".part").replace(path)

    def drop(self, path: Path) -> None:
        for suffix in (".json", ".to", ".refused"):
            path.with_suffix(suffix).unlink(missing_ok=True)

    def waiting(self, address: str | None = None, *, refused_too: bool = False) -> list[Path]:
        """Return the kept runs: all, or those that were meant for one place."""
        return [
            path
            for path in sorted(self._workspace.root.glob(".poolbench/unsent-*.json"))
            if address is None
            or (
                address == self.address_of(path)
                and (refused_too or not path.with_suffix(".refused").exists())
            )
        ]

    def address_of(self, path: Path) -> str:
        try:
            return path.with_suffix(".to").read_text(encoding="utf-8")
        except FileNotFoundError:
            return "an unknown place"

    def send(self, receiver: Receiver, paths: Sequence[Path]) -> int:
        """Return how many arrived. One that does not stays, and holds up no other."""
        sent = 0
        for path in paths:
            try:
                receiver.add(parse_run(path.read_bytes()))
            except FileNotFoundError:
                continue  # Another command has just sent it.
            except ServiceError as error:
                say(f"{path} is still unsent: {error}")
                if isinstance(error, Conflict | InvalidInput | TooLarge):
                    path.with_suffix(".refused").touch()  # Only `upload` tries it again.
                    continue
                break
            self.drop(path)
            sent += 1
        return sent
