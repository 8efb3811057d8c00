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
        path.unlink(missing_ok=True)
        path.with_suffix(".to").unlink(missing_ok=True)

    def waiting(self, address: str | None = None) -> list[Path]:
        """Return the kept runs: all, or those that were meant for one place."""
        return [
            path
            for path in sorted(self._workspace.root.glob(".poolbench/unsent-*.json"))
            if address in (None, _address(path))
        ]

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
                    path.with_suffix(".to").unlink(missing_ok=True)  # Only `upload` tries it again.
                    continue
                break
            self.drop(path)
            sent += 1
        return sent


def _address(path: Path) -> str | None:
    try:
        return path.with_suffix(".to").read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
