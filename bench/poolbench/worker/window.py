"""Hands tensors to another process, bit for bit and with their strides, through a little shared memory."""

import mmap
from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor

_WINDOW_BYTES = 8 * 2**20


class Outline(TypedDict):
    """All of a tensor but its values."""

    shape: list[int]
    strides: list[int]
    dtype: str
    device: str
    requires_grad: bool


class Window:
    """Make it before the fork. Then one process shows a piece of a tensor, and the other takes it."""

    def __init__(self) -> None:
        self._bytes = torch.frombuffer(mmap.mmap(-1, _WINDOW_BYTES), dtype=torch.uint8)

    def show(self, piece: Tensor) -> None:
        self._bytes[: len(piece)].copy_(piece)

    def take(self, piece: Tensor) -> None:
        piece.copy_(self._bytes[: len(piece)])


def outline_of(tensor: Tensor) -> Outline:
    return Outline(
        shape=list(tensor.shape),
        strides=list(tensor.stride()),
        dtype=str(tensor.dtype).removeprefix("torch."),
        device=str(tensor.device),
        requires_grad=tensor.requires_grad,
    )


def empty_from(outline: Outline) -> Tensor:
    dtype = getattr(torch, outline["dtype"])
    tensor = torch.empty_strided(outline["shape"], outline["strides"], dtype=dtype, device=outline["device"])
    return tensor.requires_grad_(outline["requires_grad"])


def pieces_of(tensor: Tensor) -> Sequence[Tensor]:
    """Return views of the bytes from the tensor's first element to its last. Each fits the window."""
    if not tensor.numel() or tensor.is_meta:
        return []
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    flat = tensor.detach().as_strided((span,), (1,)).view(torch.uint8)
    return [flat[start : start + _WINDOW_BYTES] for start in range(0, len(flat), _WINDOW_BYTES)]
