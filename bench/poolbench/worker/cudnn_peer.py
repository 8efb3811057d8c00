"""cuDNN's pooling as a peer, through the library that a CUDA build of torch ships and never pools with."""

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_float, c_int, c_void_p
from typing import Any

import torch
from torch import Tensor

from .pooling import Window, absent, window_of
from .protocol import CaseSpec

# From cudnn_graph.h and cudnn_ops.h.
_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 9}
_MAX, _AVERAGE_WITH_PADDING, _AVERAGE_WITHOUT_PADDING = range(3)
_PROPAGATE_NAN = 1
_NOT_SUPPORTED = range(3000, 4000)

# torch has loaded it already, so its name is enough.
_library = ctypes.CDLL("libcudnn.so.9")
_library.cudnnGetErrorString.restype = ctypes.c_char_p


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library, name)(*arguments):
        cause = f"{name}: {_library.cudnnGetErrorString(status).decode()}"
        raise absent(f"kernel for this ({cause})") if status in _NOT_SUPPORTED else RuntimeError(cause)


def _created(name: str) -> c_void_p:
    """Nothing is destroyed: a descriptor is a few hundred bytes, and a worker is short-lived."""
    made = c_void_p()
    _call(name, byref(made))
    return made


def _ints(values: Sequence[int]) -> Any:
    return (c_int * len(values))(*values)


def describe_tensor(tensor: Tensor) -> c_void_p:
    sizes, strides = list(tensor.shape), list(tensor.stride())
    if len(sizes) == 3:  # It pools two or three axes, so a signal is an image of one row.
        sizes.insert(2, 1)
        strides.insert(2, sizes[3] * strides[2])
    made = _created("cudnnCreateTensorDescriptor")
    _call(
        "cudnnSetTensorNdDescriptor",
        made,
        _DATA_TYPES[tensor.dtype],
        len(sizes),
        _ints(sizes),
        _ints(strides),
    )
    return made


def describe_window(window: Window) -> c_void_p:
    average = _AVERAGE_WITH_PADDING if window.counts_padding else _AVERAGE_WITHOUT_PADDING
    rows = int(len(window.kernel) == 1)
    made = _created("cudnnCreatePoolingDescriptor")
    _call(
        "cudnnSetPoolingNdDescriptor",
        made,
        _MAX if window.is_max else average,
        _PROPAGATE_NAN,
        rows + len(window.kernel),
        _ints([1] * rows + window.kernel),
        _ints([0] * rows + window.padding),
        _ints([1] * rows + window.stride),
    )
    return made


def output_shape(pooling: c_void_p, input: Tensor) -> list[int]:
    sizes = _ints([0] * max(input.dim(), 4))
    _call("cudnnGetPoolingNdForwardOutputDim", pooling, describe_tensor(input), len(sizes), sizes)
    return [*sizes[:2], *sizes[2 - input.dim() :]]


class Peer:
    """Its first call describes the tensors. Every later one must bring the same shape and strides."""

    _handle: c_void_p | None = None

    def __init__(self, case: CaseSpec, reference: Callable[..., Any]) -> None:
        window = window_of(case)
        if set(window.dilation) != {1}:
            raise absent("dilation")
        # Refusing here spares the device the inputs, which may be most of its memory.
        if getattr(torch, case["dtype"]) not in _DATA_TYPES or math.prod(case["shapes"][0]) >= 2**31:
            raise absent("integer pooling, or tensors of 2^31 elements")
        self._pooling = describe_window(window)
        self._reference = reference
        self._like: Tensor | None = None
        scalar = c_double if case["dtype"] == "float64" else c_float
        self._one, self._zero = byref(scalar(1)), byref(scalar(0))

    def __call__(self, input: Tensor, **args: Any) -> Any:
        if self._like is None:
            shape = output_shape(self._pooling, input)
            if shape != list(self._reference(input.to("meta"), **args).shape):
                raise absent("ceil_mode")
            self._like = torch.empty_permuted(shape, input.dim_order(), dtype=input.dtype, device="meta")
            self._x, self._y = describe_tensor(input), describe_tensor(self._like)
        return _Pooling.apply(input, self)  # type: ignore[no-untyped-call]

    def forward(self, input: Tensor) -> Tensor:
        assert self._like is not None
        output = torch.empty_like(self._like, device=input.device)
        self._launch("cudnnPoolingForward", self._x, input, self._zero, self._y, output)
        return output

    def backward(self, input: Tensor, output: Tensor, upstream: Tensor) -> Tensor:
        if upstream.stride() != output.stride():
            upstream = torch.empty_like(output).copy_(upstream)
        gradient = torch.empty_like(input)
        read = (self._y, output, self._y, upstream, self._x, input)
        self._launch("cudnnPoolingBackward", *read, self._zero, self._x, gradient)
        return gradient

    def _launch(self, name: str, *arguments: Any) -> None:
        Peer._handle = handle = Peer._handle or _created("cudnnCreate")
        _call("cudnnSetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
        plain = [c_void_p(each.data_ptr()) if isinstance(each, Tensor) else each for each in arguments]
        _call(name, handle, self._pooling, self._one, *plain)


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, peer: Peer) -> Tensor:
        output = peer.forward(input)
        context.peer = peer
        context.save_for_backward(input, output)
        return output

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return context.peer.backward(*context.saved_tensors, *upstream), None
