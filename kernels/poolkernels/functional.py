"""The ops, with the names and signatures of torch.nn.functional and torch."""

import warnings
from typing import Any

import torch
from torch import Tensor

from poolkernels import native
from poolkernels.arguments import OutputSize, Size, output_sizes, window


def max_pool1d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return each window's maximum over (N, C, L) or (C, L), and its index if asked."""
    return _max_pool(input, window(1, kernel_size, stride, padding, dilation, ceil_mode), [], return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return each window's maximum over (N, C, H, W) or (C, H, W), and its index if asked."""
    return _max_pool(input, window(2, kernel_size, stride, padding, dilation, ceil_mode), [], return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return each window's maximum over (N, C, D, H, W) or (C, D, H, W), and its index if asked."""
    input = input if return_indices else _autocast(input)
    return _max_pool(input, window(3, kernel_size, stride, padding, dilation, ceil_mode), [], return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return each window's mean over (N, C, L) or (C, L)."""
    return _avg_pool(input, window(1, kernel_size, stride, padding, 1, ceil_mode), [], count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return each window's mean over (N, C, H, W) or (C, H, W)."""
    flat_window = window(2, kernel_size, stride, padding, 1, ceil_mode)
    result = _avg_pool(input, flat_window, [], count_include_pad, divisor_override)
    return result if out is None else _fill(out, result, may_cast=False)


def avg_pool3d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return each window's mean over (N, C, D, H, W) or (C, D, H, W)."""
    flat_window = window(3, kernel_size, stride, padding, 1, ceil_mode)
    input = _autocast(input) if out is None else input
    result = _avg_pool(input, flat_window, [], count_include_pad, divisor_override)
    return _contiguous_on_cpu(result) if out is None else _fill(out, result, may_cast=False)


def adaptive_max_pool1d(input: Tensor, output_size: Size, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last axis."""
    return _max_pool(input, [], output_sizes(input, output_size, 1), return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last two axes."""
    return _max_pool(input, [], output_sizes(input, output_size, 2), return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last three axes."""
    result = _max_pool(_autocast(input), [], output_sizes(input, output_size, 3), return_indices)
    return tuple(map(_contiguous_on_cpu, result)) if return_indices else _contiguous_on_cpu(result)


def adaptive_avg_pool1d(input: Tensor, output_size: Size) -> Tensor:
    """Return the means of `output_size` windows that together cover the last axis."""
    return _avg_pool(input, [], output_sizes(input, output_size, 1))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that together cover the last two axes."""
    return _avg_pool(input, [], output_sizes(input, output_size, 2))


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that together cover the last three axes."""
    return _contiguous_on_cpu(_avg_pool(_autocast(input), [], output_sizes(input, output_size, 3)))


def maximum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the larger of each pair of elements, or NaN if either is NaN."""
    return _extremum(input, other, False, out)


def minimum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the smaller of each pair of elements, or NaN if either is NaN."""
    return _extremum(input, other, True, out)


def _max_pool(input: Tensor, flat_window: list[int], output_size: list[int], return_indices: bool) -> Any:
    if return_indices:
        return native.max_pool_with_positions(input, flat_window, output_size, True)
    return native.max_pool(input, flat_window, output_size)


def _avg_pool(
    input: Tensor,
    flat_window: list[int],
    output_size: list[int],
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    result: Tensor = native.avg_pool(input, flat_window, output_size, count_include_pad, divisor_override)
    return result


def _extremum(input: Tensor, other: Tensor, is_minimum: bool, out: Tensor | None) -> Tensor:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise TypeError(f"expected two tensors, got {type(input).__name__} and {type(other).__name__}")
    if out is None or torch.compiler.is_compiling():
        result: Tensor = native.extremum(input, other, is_minimum)
        return result if out is None else _fill(out, result, may_cast=True)
    native.extremum_out(input, other, is_minimum, out)
    return out


def _fill(out: Tensor, result: Tensor, may_cast: bool) -> Tensor:
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError("out= does not support automatic differentiation, but a tensor requires grad")
    if out.dtype != result.dtype and not (may_cast and torch.can_cast(result.dtype, out.dtype)):
        raise RuntimeError(f"out is {out.dtype}, but the result is {result.dtype}")
    if out.device != result.device:
        raise RuntimeError(f"out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(f"out was resized from {list(out.shape)} to {list(result.shape)}", stacklevel=3)
        out.resize_as_(result, memory_format=torch.preserve_format)
    return out.copy_(result)


def _autocast(input: Tensor) -> Tensor:
    """CPU autocast runs most 3d pools in float32."""
    narrow = input.dtype in (torch.float16, torch.bfloat16)
    return input.float() if narrow and input.is_cpu and torch.is_autocast_enabled("cpu") else input


def _contiguous_on_cpu(result: Tensor) -> Tensor:
    """torch's CPU kernels for these ops drop channels-last, and code that calls .view relies on it."""
    return result if result.is_cuda else result.contiguous()
