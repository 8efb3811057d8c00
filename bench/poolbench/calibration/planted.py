"""The kernels of a calibration repository: torch's own ops, some made slower by a known share.

This file is copied into that repository, and only a worker imports it.
"""

import json
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

# Every case has a shape of its own. Both sides run this same code, and differ only in the table.
_SLOWDOWNS = {
    tuple(shape): share for shape, share in json.loads(Path(__file__).with_name("slowdowns.json").read_text())
}


def __getattr__(op: str) -> Callable[..., Any]:
    if op.startswith("_"):
        raise AttributeError(op)
    function = getattr(torch.nn.functional, op, None) or getattr(torch, op)

    def slowed(*inputs: torch.Tensor, **args: Any) -> Any:
        start = perf_counter_ns()
        share = _SLOWDOWNS[inputs[0].shape]
        result = function(*inputs, **args)
        now = perf_counter_ns()
        end = now + share * (now - start)
        while now < end:
            now = perf_counter_ns()
        return result

    return slowed
