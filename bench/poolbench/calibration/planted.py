"""The kernels of a calibration repository: torch's own ops, some made slower by a known share.

This file is copied into that repository, and only a worker imports it.
"""

import json
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

_BACK_TO_BACK_NS = 10_000
# Every case has a shape of its own. Both sides run this same code, and differ only in the table.
_SLOWDOWNS = {
    tuple(shape): share for shape, share in json.loads(Path(__file__).with_name("slowdowns.json").read_text())
}


def __getattr__(op: str) -> Callable[..., Any]:
    if op.startswith("_"):
        raise AttributeError(op)
    function = getattr(torch.nn.functional, op, None) or getattr(torch, op)

    returned, overhead_ns = 0, 0

    def slowed(*inputs: torch.Tensor, **args: Any) -> Any:
        nonlocal returned, overhead_ns
        start = perf_counter_ns()
        # Calling this wrapper and freeing its result are timed too, so the share must cover them.
        overhead_ns = start - returned if start - returned < _BACK_TO_BACK_NS else overhead_ns
        share = _SLOWDOWNS[inputs[0].shape]
        result = function(*inputs, **args)
        delay_ns = int(share * (perf_counter_ns() - start + overhead_ns))
        # The wait starts after the arithmetic, which both sides pay for and the wait would otherwise hide.
        end = perf_counter_ns() + delay_ns
        while (returned := perf_counter_ns()) < end:
            pass
        return result

    return slowed
