"""What a trial needs from a device."""

from typing import Protocol

import torch

from .cold_sampling import Call
from .cpu import Cpu
from .cuda import Cuda


class Device(Protocol):
    torch_device: torch.device

    def use_threads(self, threads: int | None) -> None:
        """Set the thread count, and let the process run on any core until `prepare`."""

    def synchronize(self) -> None: ...

    def prepare(self, call: Call) -> float:
        """Warm up, and return a rough time for one call."""

    def time(self, call: Call, loops: int, samples: int, warm_up: bool) -> list[float]:
        """Return seconds a call. A CPU sample is the mean of `loops` calls, a GPU sample one cold call."""

    def conditions(self) -> tuple[dict[str, float], list[str]]:
        """Return clocks and notes on the samples since `prepare`."""

    def peak_memory_bytes(self, call: Call) -> int | None:
        """Return the most that one call holds beyond its inputs."""

    def copy_bytes_per_s(self, threads: int | None) -> float:
        """Return bytes read plus bytes written a second, for a copy too large for any cache."""

    def release(self) -> None:
        """Make room for the other workers."""


def open_device(name: str) -> Device:
    return Cpu() if name == "cpu" else Cuda(name)
