"""The bytes that any implementation of a case must move. Over the copy bandwidth, they are its floor."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from .protocol import CaseSpec


def least_bytes(case: CaseSpec, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    forward = _bytes(inputs) + _bytes(outputs)
    if not case["backward"]:
        return forward
    upstream = _bytes(output for output in outputs if output.is_floating_point())
    gradients = _bytes(tensor for tensor in inputs if tensor.requires_grad)
    return forward + upstream + gradients + _recalled_bytes(case["op"], inputs, outputs)


def _recalled_bytes(op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    """Return what it costs the backward pass to learn who won. For other ops no such cost is certain."""
    if op in ("maximum", "minimum"):
        return _bytes(inputs)
    if "max_pool" not in op:
        return 0
    values, *indices = outputs
    # Without indices, the forward pass writes one byte for each window and the backward pass reads it.
    return _bytes(indices) or 2 * values.numel()


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
