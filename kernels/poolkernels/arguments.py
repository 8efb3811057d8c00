"""Turn the ways that torch lets users spell sizes into flat lists. Types are checked here, values in C++."""

import operator
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

Size = int | Sequence[int]
# torch.nn types a bare None as an output size too, though no op takes it.
OutputSize = int | Sequence[int | None] | None


def window(
    dims: int, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil_mode: bool
) -> list[int]:
    """Return the kernel sizes, strides, paddings and dilations of all axes, then ceil_mode."""
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel_size
    return [
        *_per_axis("kernel_size", kernel_size, dims),
        *_per_axis("stride", stride, dims),
        *_per_axis("padding", padding, dims),
        *_per_axis("dilation", dilation, dims),
        1 if ceil_mode else 0,
    ]


def output_sizes(input: Tensor, output_size: OutputSize, dims: int) -> list[int]:
    # Only here does torch take any sequence, such as an array or a range.
    if dims > 1 and isinstance(output_size, Iterable) and getattr(output_size, "ndim", 1) > 0:
        output_size = list(output_size)
    if not isinstance(output_size, (tuple, list)):
        return [integer("output_size", output_size)] * dims
    if dims > 1 and input.dim() <= len(output_size):
        raise ValueError(f"output_size {output_size} needs an input of more than {input.dim()} dimensions")
    if len(output_size) != dims:
        raise RuntimeError(f"output_size must be one int or {dims} of them, got {output_size}")
    return [
        input.size(axis - dims) if size is None and dims > 1 else integer("output_size", size)
        for axis, size in enumerate(output_size)
    ]


def require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _per_axis(name: str, size: Size, dims: int) -> list[int]:
    if not isinstance(size, (tuple, list)):
        return [integer(name, size)] * dims
    if len(size) not in (1, dims):
        raise RuntimeError(f"{name} must be one int or {dims} of them, got {size}")
    return [integer(name, each) for each in size] * (dims // len(size))


def integer(name: str, value: object) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]  # a SymInt stays symbolic
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    return operator.index(value)
