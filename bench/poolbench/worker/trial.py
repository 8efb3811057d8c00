"""One case in one worker: check it, time it, then check it again on new values."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .checker import Checker, own_reference
from .devices import Device
from .floor import least_bytes
from .inputs import Inputs, Values
from .loading import Implementation
from .protocol import CaseSpec, Checks, Closed, Opened
from .reference import Fault, Results, as_sequence, first_true
from .shared_code import noting_own_code

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_POISONED_COPIES = 2
_COMPARED_REPEATS = 32  # Comparing can cost more than a fast kernel does.
_POISONED_REPEATS = 8
_MOST_VERIFIED_REPEATS = (
    8  # A kernel that sums with atomics may differ every time, and the reference is slow.
)


class Trial:
    def __init__(
        self,
        case: CaseSpec,
        implementation: Implementation,
        device: Device,
        seed: int,
        checks: Checks,
        checker: Checker | None,
    ) -> None:
        """Without checks it needs no `checker`."""
        self._case = case
        self._implementation = implementation
        self._device = device
        self._checks = checks
        self._function = implementation.function(case)
        self._checker = checker
        device.use_threads(case["threads"])
        make = implementation.helper(case["inputs"]) if case["inputs"] else None
        self._inputs = Inputs(case, device.torch_device, make, seed)
        self._forward = partial(self._function, *self._inputs.tensors, **case["args"])
        self._learners = [tensor for tensor in self._inputs.tensors if tensor.requires_grad]
        self._timed = self._call if case["backward"] else self._forward
        self._result_bytes: list[int] = []
        self._least_bytes = 0
        self._is_timed = False

    def open(self) -> Opened:
        opened = Opened(fault=None, call_s=0.0, bytes_moved=0)
        try:
            self._first_call()
            if self._checks == "all":
                self._implementation.prove_origin()
                self._check_before_timing()
                self._device.release()
        except Fault as fault:
            opened["fault"] = str(fault)
            return opened
        opened["bytes_moved"] = self._least_bytes
        opened["call_s"] = self._device.prepare(self._timed)
        self._is_timed = True
        return opened

    def time(self, loops: int, samples: int, warm_up: bool) -> list[float]:
        return self._device.time(self._timed, loops, samples, warm_up)

    def close(self, repeats: int) -> Closed:
        clocks, notes = self._device.conditions() if self._is_timed else ({}, [])
        closed = Closed(fault=None, peak_memory_bytes=None, clocks=clocks, notes=notes)
        if self._is_timed and self._checks != "none":
            when = "after timing, on a repeated call: "
            try:
                self._repeat(repeats)
                when = "after timing, on new values in the same buffers: " if self._checks == "all" else ""
                self._check("random")
            except Fault as fault:
                closed["fault"] = f"{when}{fault}"
            closed["peak_memory_bytes"] = self._device.peak_memory_bytes(self._timed)
            self._implementation.prove_origin()
        del self._timed  # It refers back to this trial, and would keep the inputs alive.
        return closed

    def _call(self) -> Results:
        outputs = as_sequence(self._forward())
        if not self._case["backward"]:
            return Results(outputs)
        differentiable = [output for output in outputs if output.is_floating_point()]
        gradients = torch.autograd.grad(
            differentiable, self._learners, self._inputs.upstream, allow_unused=True
        )
        return Results(outputs, gradients)

    def _first_call(self) -> None:
        """Runs before the worker is pinned, because it may start a compiler."""
        try:
            outputs = _plain_tensors(as_sequence(self._forward()))
        except Exception:
            if self._checks != "none":
                assert self._checker
                self._checker.try_case(self._case, self._inputs.tensors)
            raise
        self._result_bytes = [tensor.nbytes for tensor in (*outputs, *self._learners)]
        self._least_bytes = least_bytes(self._case, self._inputs.tensors, outputs)
        if self._case["backward"]:
            differentiable = [output for output in outputs if output.is_floating_point()]
            if not differentiable or not all(output.requires_grad for output in differentiable):
                raise Fault("the output has no gradient function")
            self._inputs.add_upstream(differentiable)
            torch.autograd.grad(differentiable, self._learners, self._inputs.upstream, allow_unused=True)
        self._device.synchronize()

    def _check_before_timing(self) -> None:
        dtype = getattr(torch, self._case["dtype"])
        kinds: list[Values] = ["negative" if dtype.is_signed and not self._case["inputs"] else "random"]
        if dtype.is_floating_point and not {"nan", "inf"} <= set(self._case["waive"]):
            kinds.append("non-finite")
        for values in kinds:
            try:
                self._check(values)
            except Fault as fault:
                # Blame the special values only if plain ones pass.
                self._check("random")
                raise Fault(f"with {values} inputs: {fault}") from None
        self._inputs.refill("random")

    def _check(self, values: Values) -> None:
        self._inputs.refill(values)
        given = [*self._inputs.tensors, *self._inputs.upstream]
        copies = [tensor.detach().clone() for tensor in given]
        self._poison_free_memory()
        self._device.synchronize()
        results, kernel_code = self._call_and_note_code()
        self._device.synchronize()
        _plain_tensors(results.outputs)
        _verify_untouched(given, copies, len(self._inputs.tensors))
        del copies
        self._verify(results, values == "non-finite", kernel_code)

    def _call_and_note_code(self) -> tuple[Results, set[str] | None]:
        """Only a suite's own reference could run the same code as the kernel. torch may be its own."""
        target, module = self._case["reference"], self._implementation.name
        if not target or module == "torch" or self._checks != "all":
            return self._call(), None
        if target == f"{module}:{self._case['op']}":
            raise own_reference(target)
        with noting_own_code([module, target.partition(":")[0]]) as kernel_code:
            return self._call(), kernel_code

    def _verify(
        self, results: Results, values_only: bool = False, kernel_code: set[str] | None = None
    ) -> None:
        assert self._checker
        self._device.release()  # The checker needs room for its copies.
        inputs = self._inputs
        self._checker.verify(self._case, results, inputs.tensors, inputs.upstream, values_only, kernel_code)

    def _repeat(self, count: int) -> None:
        """Results that are all alike need no reference: if all are wrong, so is the check that follows."""
        for _ in range(count - _COMPARED_REPEATS):
            self._timed()
        first: Results | None = None
        verified = 0
        for number in range(min(count, _COMPARED_REPEATS)):
            if number < _POISONED_REPEATS:
                self._poison_free_memory()
                self._device.synchronize()
            results = self._call()
            self._device.synchronize()
            _plain_tensors(results.outputs)
            if first is None:
                first = _copy_of(results)  # The kernel may use its buffer again.
            elif verified < _MOST_VERIFIED_REPEATS and not _are_identical(results, first):
                for suspect in [results] if verified else [first, results]:
                    self._verify(suspect)
                    verified += 1
            del results

    def _poison_free_memory(self) -> None:
        """An unwritten result must not find zeros or an earlier answer. All bits set is NaN, or -1."""
        device = self._device.torch_device
        sizes = self._result_bytes * _POISONED_COPIES
        blocks = [torch.full((size,), 255, dtype=torch.uint8, device=device) for size in sizes]
        del blocks


def _plain_tensors(outputs: Sequence[object]) -> list[Tensor]:
    """A subclass could put off its work until someone looks."""
    for output in outputs:
        if type(output) is not Tensor:
            raise Fault(f"returned a {type(output).__name__}, expected a plain torch.Tensor")
    return [output for output in outputs if isinstance(output, Tensor)]


def _copy_of(results: Results) -> Results:
    return Results(
        [output.detach().clone() for output in results.outputs],
        [None if gradient is None else gradient.clone() for gradient in results.gradients],
    )


def _are_identical(one: Results, other: Results) -> bool:
    ours, theirs = [*one.outputs, *one.gradients], [*other.outputs, *other.gradients]
    return len(ours) == len(theirs) and all(map(_have_same_bits, ours, theirs))


def _have_same_bits(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None:
        return one is other
    if (one.dtype, one.device) != (other.dtype, other.device):
        return False
    bits = _BITS.get(one.element_size(), one.dtype)
    return torch.equal(one.view(bits), other.view(bits))


def _verify_untouched(given: Sequence[Tensor], copies: Sequence[Tensor], input_count: int) -> None:
    for position, (tensor, copy) in enumerate(zip(given, copies, strict=True)):
        name = f"input {position}" if position < input_count else "the upstream gradient"
        if tensor.shape != copy.shape:
            raise Fault(f"changed the shape of {name}")
        after, before = (t.detach().view(_BITS[t.element_size()]) for t in (tensor, copy))
        if not torch.equal(after, before):
            index = first_true(after != before)
            change = f"from {copy[index].item():.9g} to {tensor[index].item():.9g}"
            raise Fault(f"changed {name} at {list(index)} {change}")
