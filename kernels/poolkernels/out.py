"""Deliver a result into the tensor given as `out=`, by torch's rules."""

import warnings

import torch
from torch import Tensor

from poolkernels import calls, native
from poolkernels.arguments import require_tensor


def extremum_into(out: Tensor, input: Tensor, other: Tensor, is_minimum: bool) -> Tensor:
    for name, tensor in (("input", input), ("other", other), ("out", out)):
        require_tensor(name, tensor)
    fits = out.shape == torch.broadcast_tensors(input, other)[0].shape
    if not fits and (out is input or out is other):
        raise RuntimeError(
            f"out is an input of shape {list(out.shape)}, which is not the shape of the result"
        )
    if fits and not torch.compiler.is_compiling() and out.dtype == torch.result_type(input, other):
        native.extremum_out(input, other, is_minimum, out)
        return out
    return copy_into(out, calls.extremum(input, other, is_minimum), may_cast=True)


def copy_into(out: Tensor, result: Tensor, may_cast: bool = False) -> Tensor:
    require_tensor("out", out)
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError("out= does not support automatic differentiation, but a tensor requires grad")
    if out.dtype != result.dtype and not (may_cast and _kind(result.dtype) <= _kind(out.dtype)):
        raise RuntimeError(f"out is {out.dtype}, but the result is {result.dtype}")
    if out.device != result.device:
        raise RuntimeError(f"out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(f"out was resized from {list(out.shape)} to {list(result.shape)}", stacklevel=3)
        out.resize_(result.shape)
        if not result.is_contiguous():
            out.as_strided_(result.shape, result.stride())
    return out.copy_(result)


def _kind(dtype: torch.dtype) -> int:
    """The order of torch.can_cast, which torch.compile cannot trace."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)
