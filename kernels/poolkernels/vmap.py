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


def _map_pool(op: Any, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
    tensors = [
        arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)
        for arg, dim in zip(args, in_dims, strict=True)
        if isinstance(arg, Tensor)
    ]
    window, output_size, *_ = options = args[len(tensors) :]
    dims, rank = len(window) // 4 or len(output_size), tensors[0].dim() - 1
    if rank not in (dims + 1, dims + 2):
        raise RuntimeError(
            f"a {dims}d pool needs a {dims + 1}D or {dims + 2}D input, but vmap left it {rank}D"
        )
    if rank == dims + 1:
        return op(*tensors, *options), 0
    batch = tensors[0].shape[:2]
    result = op(*(tensor.flatten(0, 1) for tensor in tensors), *options)
    if isinstance(result, Tensor):
        return result.unflatten(0, batch), 0
    return tuple(part.unflatten(0, batch) for part in result), 0


def _map_extremum(op: Any, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    ranks = [tensor.dim() - (dim is not None) for tensor, dim in zip(tensors, in_dims, strict=False)]
    # A 0-dim input has less say in the dtype, and mapping must not change that. The inputs come last.
    inputs = [tensors[at].new_empty([0] * ranks[at]) for at in (-2, -1)]
    dtype = torch.result_type(*inputs)
    aligned = [
        tensor
        if dim is None
        else tensor.movedim(dim, 0).unflatten(0, [info.batch_size] + [1] * (max(ranks) - rank))
        for tensor, dim, rank in zip(tensors, in_dims, ranks, strict=False)
    ]
    _, *wanted = options = args[len(tensors) :]
    result = op(*(tensor.to(dtype) for tensor in aligned), *options)
    # A gradient that is not wanted is empty, and has no mapped dimension.
    return result, tuple(0 if is_wanted else None for is_wanted in wanted) or 0
