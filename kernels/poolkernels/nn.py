"""torch's pooling modules on these kernels. Each is a subclass of its namesake, with another `forward`."""

from typing import Any, TypeVar

import torch.fx
from torch import Tensor, nn

from poolkernels.functional import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

Model = TypeVar("Model", bound=nn.Module)

# torch.fx then records a call of each op, as it does for torch's.
for _name in [name for name in globals() if "_pool" in name]:
    torch.fx.wrap(_name)


class MaxPool1d(nn.MaxPool1d):
    def forward(self, input: Tensor) -> Any:
        return max_pool1d(input, *_max_options(self))


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return max_pool2d(input, *_max_options(self))


class MaxPool3d(nn.MaxPool3d):
    def forward(self, input: Tensor) -> Any:
        return max_pool3d(input, *_max_options(self))


class AvgPool1d(nn.AvgPool1d):
    def forward(self, input: Tensor) -> Tensor:
        return avg_pool1d(input, *_avg_options(self))


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return avg_pool2d(input, *_avg_options(self), self.divisor_override)


class AvgPool3d(nn.AvgPool3d):
    def forward(self, input: Tensor) -> Tensor:
        return avg_pool3d(input, *_avg_options(self), self.divisor_override)


class AdaptiveMaxPool1d(nn.AdaptiveMaxPool1d):
    def forward(self, input: Tensor) -> Any:
        return adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    def forward(self, input: Tensor) -> Any:
        return adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(nn.AdaptiveMaxPool3d):
    def forward(self, input: Tensor) -> Any:
        return adaptive_max_pool3d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(nn.AdaptiveAvgPool1d):
    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(nn.AdaptiveAvgPool3d):
    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool3d(input, self.output_size)


_REPLACEMENTS = {
    ours.__base__: ours
    for ours in list(globals().values())
    if isinstance(ours, type) and ours.__module__ == __name__
}


def convert(model: Model) -> Model:
    """Switch the model's pooling modules to these kernels, in place, and return the model.

    Subclasses of torch's modules are left alone, and so are calls of torch.nn.functional.
    """
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(type(module)):
            # The object stays, and with it its hooks, its mode and every reference to it.
            module.__class__ = replacement
    return model


def _max_options(pool: nn.MaxPool1d | nn.MaxPool2d | nn.MaxPool3d) -> tuple[Any, ...]:
    return pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode, pool.return_indices


def _avg_options(pool: nn.AvgPool1d | nn.AvgPool2d | nn.AvgPool3d) -> tuple[Any, Any, Any, bool, bool]:
    return pool.kernel_size, pool.stride, pool.padding, pool.ceil_mode, pool.count_include_pad
