"""torch's own test samples for these ops. The module that holds them takes seconds to import."""

from functools import cache
from typing import Any

import torch
from oracle import EXTREMA


@cache
def info(op: str) -> Any:
    from torch.testing._internal.common_methods_invocations import op_db

    name = op if op in EXTREMA else f"nn.functional.{op}"
    return next(entry for entry in op_db if entry.name == name)


@cache
def samples(op: str, device: str, dtype: torch.dtype) -> list[Any]:
    generate = info(op).reference_inputs if op in EXTREMA else info(op).sample_inputs
    found = list(generate(device, dtype))
    assert found
    return found
