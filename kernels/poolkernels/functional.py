"""The ops, with the names and signatures of torch.nn.functional and torch."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolkernels import calls, direct
from poolkernels.arguments import OutputSize, Size
from poolkernels.calls import Calls
from poolkernels.out import copy_into, extremum_into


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
    return _calls().max_pool(input, 1, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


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
    return _calls().max_pool(input, 2, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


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
    return _calls().max_pool(input, 3, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return each window's mean over (N, C, L) or (C, L)."""
    return _calls().avg_pool(input, 1, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, None)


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
    result = _calls().avg_pool(
        input, 2, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, divisor_override
    )
    return result if out is None else copy_into(out, result)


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
    input = _autocast(input) if out is None else input
    result = _contiguous_on_cpu(
        _calls().avg_pool(
            input, 3, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, divisor_override
        )
    )
    return result if out is None else copy_into(out, result)


def adaptive_max_pool1d(input: Tensor, output_size: Size, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last axis."""
    return _calls().adaptive_max_pool(input, 1, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last two axes."""
    return _calls().adaptive_max_pool(input, 2, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that together cover the last three axes."""
    result = _calls().adaptive_max_pool(_autocast(input), 3, output_size, return_indices)
    return tuple(map(_contiguous_on_cpu, result)) if return_indices else _contiguous_on_cpu(result)


def adaptive_avg_pool1d(input: Tensor, output_size: Size) -> Tensor:
    """Return the means of `output_size` windows that together cover the last axis."""
    return _calls().adaptive_avg_pool(input, 1, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that together cover the last two axes."""
    return _calls().adaptive_avg_pool(input, 2, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that together cover the last three axes."""
    return _contiguous_on_cpu(_calls().adaptive_avg_pool(_autocast(input), 3, output_size))


def maximum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the larger of each pair of elements, or NaN if either is NaN."""
    return _calls().extremum(input, other, False) if out is None else extremum_into(out, input, other, False)


def minimum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the smaller of each pair of elements, or NaN if either is NaN."""
    return _calls().extremum(input, other, True) if out is None else extremum_into(out, input, other, True)


def _calls() -> Calls:
    return calls if is_dynamo_compiling() else direct


def _autocast(input: Tensor) -> Tensor:
    """CPU autocast runs most 3d pools in float32."""
    if not torch._C._is_any_autocast_enabled():  # Far cheaper than the questions below.
        return input
    narrow = isinstance(input, Tensor) and input.dtype in (torch.float16, torch.bfloat16)
    return input.float() if narrow and input.is_cpu and torch.is_autocast_enabled("cpu") else input


def _contiguous_on_cpu(result: Tensor) -> Tensor:
    """torch's CPU kernels for these ops drop channels-last, and code that calls .view relies on it."""
    return result if result.is_contiguous() or result.is_cuda else result.contiguous()
