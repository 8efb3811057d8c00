"""One small, ordinary call of each op, for tests that are about something other than its arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from oracle import EXTREMA, make
from torch import Tensor
from torch.nn import functional

import poolkernels


def usual_inputs(op: str, device: str, dtype: str = "float32", layout: str = "contiguous") -> list[Tensor]:
    shapes = [(2, 3, 4, 5), (2, 3, 1, 5)] if op in EXTREMA else [(2, 3, *(4, 5, 7)[-int(op[-2]) :])]
    return [make(shape, dtype, "randn", layout, device, seed) for seed, shape in enumerate(shapes)]


def usual_options(op: str) -> dict[str, Any]:
    if op in EXTREMA:
        return {}
    return {"output_size": 3} if "adaptive" in op else {"kernel_size": 3, "stride": 2, "padding": 1}


def ours(op: str, **more: Any) -> Callable[..., Any]:
    return partial(getattr(poolkernels, op), **usual_options(op) | more)


def torchs(op: str, **more: Any) -> Callable[..., Any]:
    return partial(getattr(torch if op in EXTREMA else functional, op), **usual_options(op) | more)
