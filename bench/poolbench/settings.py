"""What the user asked to be measured."""

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

DEFAULT_SUITE = "quick"
DEFAULT_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Shard:
    number: int  # From 1.
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


@dataclass(frozen=True)
class Settings:
    suite: str = DEFAULT_SUITE
    filters: Sequence[str] = ()
    device: str = "auto"
    machine: str | None = None
    module: str | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
    shard: Shard | None = None

    @property
    def selection(self) -> str:
        """A short name for the cases that were asked for, before they are split into shards."""
        narrowed = (sorted(self.filters), self.module)
        return self.suite + f"-{zlib.crc32(repr(narrowed).encode()):08x}" * any(narrowed)

    def command_for(self, command: Sequence[str], label: str, device: str) -> str:
        """Return a shell command that measures one case again."""
        module = ["--module", self.module] if self.module else []
        machine = ["--machine", self.machine] if self.machine else []
        options = [*module, *machine, "--suite", self.suite, "--device", device]
        return shlex.join(["poolbench", *command, *options, "-k", label])
