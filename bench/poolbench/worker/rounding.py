"""For an op with no known bound on its error, the reference in a narrow dtype shows what rounding can do."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .loading import Function

_LEAST_HELD = torch.finfo(torch.float32).tiny  # Under this, hardware may flush to zero.
_FEW_ZEROS = 8
_SHARE_OF_ZEROS = 0.1


class NarrowReference:
    """It runs only when a result is in doubt."""

    def __init__(self, reference: Function, inputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> None:
        self._reference = reference
        self._inputs = inputs
        self._upstream = upstream
        self._answers: dict[bool, list[Tensor]] = {}

    def answer(self, place: int, in_float32: bool = False) -> Tensor | None:
        """Return an output, or after those a gradient. None if the reference cannot work in that dtype."""
        if in_float32 not in self._answers:
            try:
                self._answers[in_float32] = self._run(in_float32)
            except Exception:
                self._answers[in_float32] = []
        answers = self._answers[in_float32]
        return answers[place].detach() if answers else None

    def _run(self, in_float32: bool) -> list[Tensor]:
        def copy(tensor: Tensor) -> Tensor:
            widens = in_float32 and tensor.dtype in (torch.float16, torch.bfloat16)
            return tensor.detach().to(torch.float32 if widens else tensor.dtype, copy=True)

        inputs = [copy(tensor).requires_grad_(tensor.requires_grad) for tensor in self._inputs]
        returned = self._reference(*inputs)
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not self._upstream:
            return outputs
        floats = [output for output in outputs if output.is_floating_point()]
        learners = [tensor for tensor in inputs if tensor.requires_grad]
        upstream = list(map(copy, self._upstream))
        return [*outputs, *torch.autograd.grad(floats, learners, upstream, materialize_grads=True)]


@dataclass(frozen=True)
class Rounding:
    """What the narrow reference says of one output or gradient."""

    reference: NarrowReference
    place: int
    is_torch: bool

    def explains(self, actual: Tensor, wanted: Tensor, allowed: Tensor | float) -> Tensor:
        """Return where `actual` is no worse than the reference in the same dtype.

        A suite's own reference was written for float64 and may be poor in that dtype, so it excuses only
        errors that are under the dtype's least normal value.
        """
        own = self.reference.answer(self.place)
        if own is None:
            return torch.zeros_like(actual, dtype=torch.bool)
        own_error = (own.double() - wanted).abs_().nan_to_num_(0, 0, 0)
        error = (actual.double() - wanted).abs_()
        if not self.is_torch:
            return error < allowed + own_error.clamp_(max=torch.finfo(actual.dtype).tiny)
        return (error < allowed + own_error) | (actual == own) | (actual.isnan() & own.isnan())

    def lost_values(self, actual: Tensor, wanted: Tensor) -> Tensor:
        """Return where small values became 0, within the tolerance that their large neighbours set.

        A few such zeros are cancellation. So are those that the narrow reference does not get right either.
        """
        is_held = (wanted.abs() >= _LEAST_HELD) & (wanted.to(actual.dtype) != 0)
        lost = is_held & (actual == 0)
        most = max(_FEW_ZEROS, _SHARE_OF_ZEROS * int(is_held.sum()))
        for in_float32 in (False, True):
            if lost.sum() > most and (own := self.reference.answer(self.place, in_float32)) is not None:
                lost &= (own - wanted).abs() < wanted.abs() / 10
        return lost & (lost.sum() > most)
