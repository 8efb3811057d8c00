"""Seeded input values, written in place so that a kernel sees the same buffers with new contents."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .loading import Function
from .protocol import CaseSpec, Refused

Values = Literal["random", "negative", "non-finite"]

# Random numbers cost more than most kernels, so a block repeats. Its length is prime so that no index
# error lands on an equal value, and it is far too long for a branch predictor to learn.
_PERIOD = 262_139
_INTEGER_REACH = 100


class Inputs:
    def __init__(self, case: CaseSpec, device: torch.device, make: Function | None, seed: int) -> None:
        self._case = case
        self._device = device
        self._make = make
        self._generator = torch.Generator().manual_seed(seed)
        self._dtype: torch.dtype = getattr(torch, case["dtype"])
        if make:
            made = self._made(make)
            self.tensors = [self._empty(t.shape, t.dtype).copy_(t) for t in made]
        else:
            self.tensors = [self._empty(shape, self._dtype) for shape in case["shapes"]]
        self.upstream: list[Tensor] = []
        if not make:
            self.refill("random")
        for tensor in self.tensors:
            tensor.requires_grad_(case["backward"] and tensor.is_floating_point())

    def add_upstream(self, outputs: Sequence[Tensor]) -> None:
        self.upstream = [self._empty(output.shape, output.dtype) for output in outputs]
        self._refill_upstream()

    def refill(self, values: Values) -> None:
        # Writing through `.data` leaves the version counter alone, which a cache could watch.
        if self._make:
            for tensor, made in zip(self.tensors, self._made(self._make), strict=True):
                tensor.data.copy_(made)
        else:
            for tensor in self.tensors:
                block = self._block(tensor)
                _repeat(-1 - block.abs() if values == "negative" else block, tensor)
        if values == "non-finite":
            for position, tensor in enumerate(self.tensors):
                if tensor.is_floating_point():
                    _plant_non_finite(_flat(tensor), position, self._case["waive"])
        self._refill_upstream()

    def _refill_upstream(self) -> None:
        for tensor in self.upstream:
            _repeat(1 + self._block(tensor), tensor)

    def _block(self, tensor: Tensor) -> Tensor:
        count = min(tensor.numel(), _PERIOD)
        if tensor.is_floating_point():
            dtype = torch.promote_types(tensor.dtype, torch.float32)
            return torch.randn(count, dtype=dtype, generator=self._generator)
        low, high = (0, 2) if tensor.dtype == torch.bool else (-_INTEGER_REACH, _INTEGER_REACH)
        return torch.randint(low, high, (count,), generator=self._generator)

    def _empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return empty_input(shape, dtype, self._case["layout"], self._device)

    def _made(self, make: Function) -> list[Tensor]:
        torch.manual_seed(int(torch.randint(2**31, (), generator=self._generator)))
        try:
            made = make(self._case["shapes"], self._dtype, self._device)
            return [tensor.detach() for tensor in ([made] if isinstance(made, Tensor) else made)]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            message = f"{self._case['inputs']}(shapes, dtype, device) must return tensors"
            raise Refused("invalid_case", f"{message}: {type(error).__name__}: {error}") from None


def empty_input(shape: Sequence[int], dtype: torch.dtype, layout: str, device: torch.device) -> Tensor:
    if layout == "contiguous" or len(shape) < 3:
        return torch.empty(shape, dtype=dtype, device=device)
    order = (0, *range(2, len(shape)), 1)
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


def _flat(tensor: Tensor) -> Tensor:
    return tensor.data.as_strided((tensor.numel(),), (1,))


def _repeat(block: Tensor, tensor: Tensor) -> None:
    flat, block = _flat(tensor), block.to(tensor.device, tensor.dtype)
    whole = len(flat) // _PERIOD * _PERIOD
    if whole:
        flat[:whole].view(-1, _PERIOD).copy_(block)
    flat[whole:] = block[: len(flat) - whole]


def _plant_non_finite(flat: Tensor, position: int, waived: Sequence[str]) -> None:
    """Give each value a region of its own, so that NaN cannot hide the others even in large windows."""
    eighth = len(flat) // 8
    if "inf" not in waived:
        flat[2 * eighth + position : 3 * eighth : 17] = math.inf
        flat[4 * eighth : 5 * eighth] = -math.inf
    if "nan" not in waived:
        flat[position:eighth:13] = math.nan
        flat[6 * eighth + position : 7 * eighth : 4099] = math.nan
        if len(flat) > position:
            flat[-1 - position] = math.nan  # Vector loops treat their tail apart.
