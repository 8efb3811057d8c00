"""Holds a kernel's results to its reference in float64, and finds the first bad element."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .loading import Function
from .protocol import CaseSpec, Refused
from .rounding import NarrowReference, Rounding

POOLING = re.compile(r"(adaptive_)?(max|avg)_pool[123]d")
ELEMENTWISE = ("maximum", "minimum")

SLICE_ELEMENTS = {"cpu": 2**19, "cuda": 2**26}  # Cache-sized on a CPU, and 512 MB of float64 on a GPU.
_RELATIVE_TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@dataclass
class Results:
    """What one call returned. `gradients` has an entry for each input that needs one."""

    outputs: Sequence[Any]
    gradients: Sequence[Tensor | None] = ()


class Fault(Exception):
    """The kernel is wrong."""


def as_sequence(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else (returned,)


def rejection(error: Exception) -> str:
    return f"the reference rejects it: {str(error).strip().splitlines()[0] if str(error) else repr(error)}"


class Oracle:
    def __init__(self, case: CaseSpec, reference: Function) -> None:
        self._case = case
        self._reference = partial(reference, **case["args"])
        # For these ops rows are independent, and the error of a right answer has a known bound.
        self._is_known = not case["reference"] and bool(
            POOLING.fullmatch(case["op"]) or case["op"] in ELEMENTWISE
        )

    def verify(
        self, results: Results, inputs: Sequence[Tensor], upstream: Sequence[Tensor], values_only: bool
    ) -> None:
        """Raise `Fault`. With `values_only`, indices and gradients are left out."""
        rank = max(tensor.dim() for tensor in inputs)
        batch = max((len(t) for t in inputs if t.dim() == rank), default=1) if rank else 1
        largest = max(tensor.numel() for tensor in inputs)
        step = max(1, SLICE_ELEMENTS[inputs[0].device.type] * batch // max(largest, 1))
        is_split = self._is_known and step < batch
        has_rows = [is_split and tensor.dim() == rank and len(tensor) == batch for tensor in inputs]
        backward = self._case["backward"] and not values_only
        learners = [position for position, tensor in enumerate(inputs) if tensor.requires_grad]
        totals: dict[int, Tensor] = {}
        narrow = NarrowReference(self._reference, inputs, upstream if backward else ())

        def rounding_of(place: int) -> Rounding | None:
            has_bound = self._is_known or self._case["tolerance"]
            return None if has_bound else Rounding(narrow, place, is_torch=not self._case["reference"])

        for start in range(0, batch, step) if is_split else [0]:
            rows: Any = slice(start, start + step) if is_split else ...
            wide = [
                self._widen(tensor[rows] if sliced else tensor).requires_grad_(
                    backward and tensor.requires_grad
                )
                for tensor, sliced in zip(inputs, has_rows, strict=True)
            ]
            with _blaming_the_case():
                expected = as_sequence(self._reference(*wide))
            self._verify_kinds(results.outputs, expected, batch if is_split else None)
            for position, (output, wanted) in enumerate(zip(results.outputs, expected, strict=True)):
                if output.is_floating_point() or not values_only:
                    name = "output" if len(expected) == 1 else f"output {position}"
                    allowed = partial(self._output_error, wide, wanted.detach(), output.dtype)
                    _compare(
                        name, output.detach()[rows], wanted.detach(), allowed, start, rounding_of(position)
                    )
            if not backward:
                continue
            found = self._gradients(expected, [wide[p] for p in learners], [u[rows] for u in upstream])
            for position, gradient, pair in zip(learners, results.gradients, found, strict=True):
                if has_rows[position]:
                    self._verify_gradient(position, gradient, pair, inputs, upstream, rows, None)
                else:
                    # A broadcast input gathers its gradient from every slice.
                    totals[position] = totals[position] + pair if position in totals else pair

        for position, pair in totals.items():
            place = learners.index(position)
            rounding = rounding_of(len(results.outputs) + place)
            self._verify_gradient(position, results.gradients[place], pair, inputs, upstream, ..., rounding)

    def try_case(self, inputs: Sequence[Tensor]) -> None:
        """Raise `Refused` if the case itself is impossible. A known op was tried before measuring began."""
        if not self._is_known:
            with _blaming_the_case():
                self._reference(*map(self._widen, inputs))

    def _widen(self, tensor: Tensor) -> Tensor:
        # torch cannot max-pool every integer type everywhere, and float64 holds our integers exactly.
        widens = tensor.is_floating_point() or (self._is_known and "max_pool" in self._case["op"])
        dtype = torch.float64 if widens else tensor.dtype
        return tensor.detach().to(dtype, memory_format=torch.contiguous_format, copy=True)

    def _verify_kinds(self, outputs: Sequence[Any], expected: Sequence[Any], batch: int | None) -> None:
        if not all(isinstance(wanted, Tensor) for wanted in expected):
            raise Refused("invalid_case", "the reference must return a tensor or a tuple of tensors")
        if len(outputs) != len(expected):
            raise Fault(f"returned {len(outputs)} values, expected {len(expected)}")
        for output, wanted in zip(outputs, expected, strict=True):
            shape = list(wanted.shape) if batch is None else [batch, *wanted.shape[1:]]
            dtype = getattr(torch, self._case["dtype"]) if wanted.dtype == torch.float64 else wanted.dtype
            for kind, got, want in (
                ("shape", list(output.shape), shape),
                ("dtype", output.dtype, dtype),
                ("device", output.device, wanted.device),
            ):
                if got != want:
                    raise Fault(f"returned {kind} {got}, expected {want}")

    def _gradients(
        self, expected: Sequence[Tensor], learners: Sequence[Tensor], upstream: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return each gradient stacked on the sum of its terms' magnitudes."""
        outputs = [output for output in expected if output.is_floating_point()]
        wide = [self._widen(tensor) for tensor in upstream]
        differentiate = partial(torch.autograd.grad, outputs, learners, materialize_grads=True)
        with _blaming_the_case():
            gradients = differentiate(wide, retain_graph=True)
            magnitudes = differentiate([t.abs() for t in wide]) if self._is_known else gradients
        return [torch.stack(pair) for pair in zip(gradients, magnitudes, strict=True)]

    def _verify_gradient(
        self,
        position: int,
        gradient: Tensor | None,
        pair: Tensor,
        inputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        rows: Any,
        rounding: Rounding | None,
    ) -> None:
        wanted, magnitude = pair
        dtype = inputs[position].dtype
        # autograd gives None for an input that the result does not depend on.
        actual = torch.zeros_like(wanted, dtype=dtype) if gradient is None else gradient[rows]
        terms = self._terms(inputs[position].numel(), upstream[0].numel())
        allowed = partial(self._allowed_error, wanted, lambda: magnitude, terms, dtype, upstream[0])
        name = "gradient" if len(inputs) == 1 else f"gradient of input {position}"
        _compare(name, actual, wanted, allowed, getattr(rows, "start", 0), rounding)

    def _output_error(self, wide: Sequence[Tensor], wanted: Tensor, dtype: torch.dtype) -> Tensor | float:
        is_selection = self._is_known and "avg" not in self._case["op"] and not self._case["tolerance"]
        if is_selection or not dtype.is_floating_point:
            return 0.0
        terms = self._terms(wide[0].numel(), wanted.numel())
        return self._allowed_error(
            wanted, lambda: self._reference(wide[0].detach().abs()).abs(), terms, dtype
        )

    def _allowed_error(
        self,
        wanted: Tensor,
        magnitude: Callable[[], Tensor],
        terms: float,
        dtype: torch.dtype,
        upstream: Tensor | None = None,
    ) -> Tensor:
        if tolerance := self._case["tolerance"]:
            return tolerance["atol"] + tolerance["rtol"] * wanted.abs()
        info = torch.finfo(dtype)
        sum_eps = min(info.eps, torch.finfo(torch.float32).eps)
        step = info.tiny * info.eps  # Between the dtype's smallest values. No result can be finer.
        if self._is_known:
            return (2 * info.eps + math.sqrt(terms) * sum_eps) * magnitude() + step
        # Where terms cancel, the error follows the size of typical results and not of this one.
        typical = _rms(wanted)
        allowed = _RELATIVE_TOLERANCE.get(dtype, 4 * info.eps) * (wanted.abs() + typical) + step
        if upstream is None:
            return allowed
        # A gradient may gather a whole row's rounding in one element, as softmax's does at the maximum.
        # It also multiplies the steps of the forward result by the upstream gradient.
        return allowed + min(8 * sum_eps * _rms(upstream), typical / 20) + step * _largest(upstream)

    def _terms(self, input_count: int, output_count: int) -> float:
        """Return a bound on the number of terms in one sum."""
        axes = int(self._case["op"][-2]) if POOLING.fullmatch(self._case["op"]) else 0
        if kernel := self._case["args"].get("kernel_size"):
            return float(max(as_sequence(kernel)) ** axes)
        return float(2**axes * max(input_count, output_count) / max(1, min(input_count, output_count)))


def _largest(values: Tensor) -> float:
    return float(values.detach().nan_to_num(0, 0, 0).abs().max()) if values.numel() else 0.0


def _rms(values: Tensor) -> float:
    """The squares of float64 values could overflow or vanish, unless they are scaled first."""
    scale = _largest(values)
    return scale and scale * float(
        (values.detach().double().nan_to_num(0, 0, 0) / scale).square().mean().sqrt()
    )


@contextmanager
def _blaming_the_case() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if re.search("out of memory|allocate memory|CUDA error", str(error)):
            raise
        raise Refused("invalid_case", rejection(error)) from None


def _compare(
    name: str,
    actual: Tensor,
    wanted: Tensor,
    allowed_error: Callable[[], Tensor | float],
    first_row: int,
    rounding: Rounding | None,
) -> None:
    bad = actual != wanted.to(actual.dtype)
    if not bad.any():
        return
    if actual.is_floating_point():
        error = (actual.double() - wanted).abs_()
        allowed = allowed_error()
        bad &= ~((error <= allowed) & (error < math.inf))
        bad &= ~(actual.isnan() & wanted.isnan())
        if rounding and bad.any():
            bad &= ~rounding.explains(actual, wanted, allowed)
        if rounding and not bad.any():
            bad = rounding.lost_values(actual, wanted)
        if not bad.any():
            return
    index = first_true(bad)
    shown = [index[0] + first_row, *index[1:]] if index else []
    raise Fault(f"{name}{shown} is {actual[index].item():.9g}, expected {wanted[index].item():.9g}")


def first_true(mask: Tensor) -> tuple[int, ...]:
    flat = int(mask.reshape(-1).view(torch.uint8).argmax())
    index = []
    for size in reversed(mask.shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return tuple(reversed(index))
