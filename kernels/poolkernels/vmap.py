"""torch.vmap rules: a mapped dimension joins the batch of a pool, and broadcasts in maximum and minimum."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

_POOL_OPS = (
    "max_pool",
    "max_pool_with_positions",
    "max_pool_backward",
    "max_pool_gather",
    "avg_pool",
    "avg_pool_backward",
)


def register_vmap_rules() -> None:
    rules = dict.fromkeys(_POOL_OPS, _map_pool) | dict.fromkeys(
        ("extremum", "extremum_backward"), _map_extremum
    )
    for name, rule in rules.items():
        op = getattr(torch.ops.poolkernels, name).default
        torch.library.register_vmap(op, partial(rule, op))


def _mapped_first(size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> list[Tensor]:
    return [
        arg.expand(size, *arg.shape) if dim is None else arg.movedim(dim, 0)
        for arg, dim in zip(args, in_dims, strict=True)
        if isinstance(arg, Tensor)
    ]


def _map_pool(op: Any, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
    tensors = _mapped_first(info.batch_size, in_dims, args)
    window, output_size, *_ = options = args[len(tensors) :]
    dims = len(window) // 4 or len(output_size)
    if tensors[0].dim() <= dims + 2:
        return op(*tensors, *options), 0
    batch = tensors[0].shape[:2]
    result = op(*(tensor.flatten(0, 1) for tensor in tensors), *options)
    if isinstance(result, Tensor):
        return result.unflatten(0, batch), 0
    return tuple(part.unflatten(0, batch) for part in result), 0


def _map_extremum(op: Any, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
    tensors = _mapped_first(info.batch_size, in_dims, args)
    rank = max(tensor.dim() for tensor in tensors)
    aligned = [tensor.unflatten(0, [info.batch_size] + [1] * (rank - tensor.dim())) for tensor in tensors]
    return op(*aligned, *args[len(tensors) :]), 0
