"""What the user asked to be measured."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

DEFAULT_SUITE = "quick"
DEFAULT_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Settings:
    suite: str = DEFAULT_SUITE
    filters: Sequence[str] = ()
    device: str = "auto"
    machine: str | None = None
    module: str | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S

    def command_for(self, command: Sequence[str], label: str, device: str) -> str:
        """Return a shell command that measures one case again."""
        module = ["--module", self.module] if self.module else []
        return shlex.join(
            ["poolbench", *command, *module, "--suite", self.suite, "--device", device, "-k", label]
        )
