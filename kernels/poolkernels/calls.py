"""Call the compiled ops with arguments in any spelling that torch accepts. torch.compile traces this code."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from poolkernels import native
from poolkernels.arguments import OutputSize, Size, integer, output_sizes, require_tensor, window


class Calls(Protocol):
    """This module, or `direct`."""

    @property
    def max_pool(self) -> Callable[..., Any]: ...
    @property
    def adaptive_max_pool(self) -> Callable[..., Any]: ...
    @property
    def avg_pool(self) -> Callable[..., Tensor]: ...
    @property
    def adaptive_avg_pool(self) -> Callable[..., Tensor]: ...
    @property
    def extremum(self) -> Callable[..., Tensor]: ...


def max_pool(
    input: Tensor,
    dims: int,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    require_tensor("input", input)
    return _max_pool(
        input, window(dims, kernel_size, stride, padding, dilation, ceil_mode), [], return_indices
    )


def adaptive_max_pool(input: Tensor, dims: int, output_size: OutputSize, return_indices: bool) -> Any:
    require_tensor("input", input)
    return _max_pool(input, [], output_sizes(input, output_size, dims), return_indices)


def avg_pool(
    input: Tensor,
    dims: int,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    require_tensor("input", input)
    flat_window = window(dims, kernel_size, stride, padding, dilation, ceil_mode)
    divisor = None if divisor_override is None else integer("divisor_override", divisor_override)
    result: Tensor = native.avg_pool(input, flat_window, [], count_include_pad, divisor)
    return result


def adaptive_avg_pool(input: Tensor, dims: int, output_size: OutputSize) -> Tensor:
    require_tensor("input", input)
    result: Tensor = native.avg_pool(input, [], output_sizes(input, output_size, dims), True, None)
    return result


def extremum(input: Tensor, other: Tensor, is_minimum: bool) -> Tensor:
    require_tensor("input", input)
    require_tensor("other", other)
    result: Tensor = native.extremum(input, other, is_minimum)
    return result


def _max_pool(input: Tensor, flat_window: list[int], output_size: list[int], return_indices: bool) -> Any:
    if return_indices:
        return native.max_pool_with_positions(input, flat_window, output_size, True)
    return native.max_pool(input, flat_window, output_size)
