"""Hands tensors to another process, bit for bit and with their strides, through a little shared memory."""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

import torch
from torch import Tensor

# On the CPU a piece stays in the cache. On a GPU it outlasts the two messages that hand it over.
_CPU_PIECE_BYTES, _GPU_PIECE_BYTES = 8 * 2**20, 64 * 2**20
_DRIVER = "libcuda.so.1"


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
        self._bytes = torch.frombuffer(mmap.mmap(-1, _GPU_PIECE_BYTES), dtype=torch.uint8)
        self._has_met_gpu = False

    def show(self, piece: Tensor) -> None:
        self._place_of(piece).copy_(piece)

    def take(self, piece: Tensor) -> None:
        piece.copy_(self._place_of(piece))

    def _place_of(self, piece: Tensor) -> Tensor:
        if piece.is_cuda and not self._has_met_gpu:
            self._has_met_gpu = True
            pin(self._bytes)
        return self._bytes[: len(piece)]


def pin(memory: Tensor) -> None:
    """Let the GPU reach it directly, and not through a buffer of the driver's. A refusal costs only speed.

    The driver is asked, as the runtime would keep a refusal for torch to raise at its next launch.
    """
    with suppress(OSError):
        address, size = ctypes.c_void_p(memory.data_ptr()), ctypes.c_size_t(memory.nbytes)
        ctypes.CDLL(_DRIVER).cuMemHostRegister_v2(address, size, 0)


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
    step = _GPU_PIECE_BYTES if tensor.is_cuda else _CPU_PIECE_BYTES
    return [flat[start : start + step] for start in range(0, len(flat), step)]
