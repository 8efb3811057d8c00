"""poolkernels, with each call slowed by $PLANTED_SHARE of the case's own time, backward pass included."""

import os
import time
from collections.abc import Callable
from statistics import median

import torch

from poolbench.worker.devices import open_device
from poolkernels import functional

_SHARE = float(os.environ.get("PLANTED_SHARE", 0))
_GAUGE_CYCLES = 1_000_000


def __getattr__(op: str) -> Callable[..., torch.Tensor]:
    if op.startswith("_"):
        raise AttributeError(op)
    function = getattr(functional, op)  # Not from the package, whose hook for `inspect` is no op.
    wait: Callable[[], None] | None = None

    def slowed(input: torch.Tensor, **args: object) -> torch.Tensor:
        nonlocal wait
        wait = wait or _waiter(lambda: function(input, **args), input)
        output = function(input, **args)
        wait()
        return output

    return slowed


def _waiter(forward: Callable[[], torch.Tensor], input: torch.Tensor) -> Callable[[], None]:
    """Both sides time the case and wait after each call, so that they differ in nothing but how long."""
    upstream = torch.ones_like(forward())
    device = open_device(str(input.device))

    def seconds(call: Callable[[], object]) -> float:
        device.prepare(call)
        return median(device.time(call, 1, 9, True))

    delay_s = _SHARE * seconds(
        (lambda: torch.autograd.grad(forward(), input, upstream)) if input.requires_grad else forward
    )
    if input.is_cuda:
        cycles = round(delay_s * _GAUGE_CYCLES / seconds(lambda: torch.cuda._sleep(_GAUGE_CYCLES)))
        return lambda: torch.cuda._sleep(cycles)

    def spin() -> None:
        end = time.perf_counter() + delay_s
        while time.perf_counter() < end:
            pass

    return spin
