"""torch.library.opcheck on every registered op: its schema, autograd, fake tensors and tracing."""

import pytest
import torch
from oracle import make

import poolkernels

FIXED = ([3, 2, 2, 1, 1, 0, 1, 1, 1], [])
ADAPTIVE = ([], [3, 2])


def pool_arguments(input, geometry):
    ops, spatial = torch.ops.poolkernels, list(input.shape[2:])
    values, positions = ops.max_pool_with_positions(input.detach(), *geometry, False)
    gradient, channels_last = values.requires_grad_(), not input.is_contiguous()
    return {
        "max_pool": (input, *geometry),
        "max_pool_with_positions": (input, *geometry, channels_last),
        "max_pool_gather": (input, positions, *geometry),
        "max_pool_backward": (gradient, positions, *geometry, spatial, channels_last),
        "avg_pool": (input, *geometry, False, None),
        "avg_pool_backward": (gradient, *geometry, True, 3, spatial, channels_last),
    }


def extremum_arguments(a, b):
    gradient = torch.ones_like(a, requires_grad=True)
    return {
        "extremum": (a, b, True),
        "extremum_out": (a.detach(), b.detach(), False, torch.zeros_like(a)),
        "extremum_backward": (gradient, a.detach(), b.detach(), False, True, a.is_contiguous()),
    }


def arguments(device, layout):
    poolkernels.load()
    input = make((2, 3, 8, 7), "float32", "randn", layout, device).requires_grad_()
    other = make((3, 1, 7), "float16", device=device, seed=1).requires_grad_()
    return pool_arguments(input, FIXED if layout == "contiguous" else ADAPTIVE) | extremum_arguments(
        input, other
    )


NAMES = [
    *("max_pool", "max_pool_with_positions", "max_pool_gather", "max_pool_backward"),
    *("avg_pool", "avg_pool_backward", "extremum", "extremum_out", "extremum_backward"),
]


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name, layout, device):
    args = arguments(device, layout)[name]
    report = torch.library.opcheck(getattr(torch.ops.poolkernels, name).default, args)
    assert set(report.values()) == {"SUCCESS"}


def test_no_op_is_left_out():
    poolkernels.load()
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("poolkernels::")}
    assert registered == {f"poolkernels::{name}" for name in NAMES}
