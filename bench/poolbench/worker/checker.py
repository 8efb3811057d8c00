"""Runs the reference in a process of its own, forked before the worker imports the code under test.

So code that overrides a torch op, or changes any other state of its process, cannot check itself. A suite's
own reference may still import that code. Then the checker proves that the reference does not run it.
"""

import os
import signal
import socket
import sys
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

from torch import Tensor

from .answering import reply_to
from .devices import Device, open_device
from .loading import Function, Importer, torch_reference
from .protocol import CaseSpec, Channel, Refused, Source
from .reference import Fault, Oracle, Results
from .shared_code import noting_own_code, noting_torch_ops, torch_kernels
from .window import Outline, Window, empty_from, outline_of, pieces_of


def own_reference(code: str) -> Refused:
    advice = "so a fault in it would pass. Name a `reference` that computes the result by itself"
    return Refused("own_reference", f"the reference runs the code under test, {code}, {advice}")


class Checker:
    """The worker's handle on that process."""

    def __init__(self, device: str, source: Source) -> None:
        self._window = Window()
        ours, theirs = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            ours.close()
            _serve(Channel(theirs), _Handlers(device, source, self._window))
        theirs.close()
        self._channel = Channel(ours)

    def verify(
        self,
        case: CaseSpec,
        results: Results,
        inputs: Sequence[Tensor],
        upstream: Sequence[Tensor],
        values_only: bool = False,
        kernel_code: Collection[str] | None = None,
    ) -> None:
        """Raise `Fault`. Given the `kernel_code` that made the results, refuse a reference that runs it."""
        groups = [inputs, upstream, results.outputs, results.gradients]
        code = None if kernel_code is None else list(kernel_code)
        if fault := self._check("verify", case, groups, values_only=values_only, kernel_code=code):
            raise Fault(fault)

    def try_case(self, case: CaseSpec, inputs: Sequence[Tensor]) -> None:
        """Raise `Refused` if the case itself is impossible."""
        self._check("try_case", case, [inputs])

    def _check(self, do: str, case: CaseSpec, groups: Sequence[Sequence[Tensor | None]], **more: Any) -> Any:
        module, _, name = (case["reference"] or "").partition(":")
        is_imported = hasattr(sys.modules.get(module), name)
        groups = [[None if t is None else t.resolve_conj().resolve_neg() for t in group] for group in groups]
        outlines = [[None if t is None else outline_of(t) for t in group] for group in groups]
        os.kill(self.pid, signal.SIGCONT)
        self._ask("begin", case=case, from_side=is_imported, outlines=outlines)
        for piece in _pieces(groups):
            self._window.show(piece)
            self._ask("take_piece")
        answer = self._ask(do, **more)
        self._ask("end")
        if (case["threads"] or 1) > 1:
            os.kill(self.pid, signal.SIGSTOP)  # Its idle OpenMP threads would spin during the timing.
        return answer

    def _ask(self, do: str, **arguments: Any) -> Any:
        try:
            self._channel.send({"do": do, **arguments})
            reply = self._channel.receive()
        except (EOFError, ConnectionError):
            raise Refused("raised", "the reference crashed, perhaps for lack of memory") from None
        if "refused" in reply:
            raise Refused(reply["refused"], reply["message"])
        return reply["value"]


def _serve(channel: Channel, handlers: "_Handlers") -> NoReturn:
    try:
        while True:
            channel.send(reply_to(channel.receive(), handlers))
    finally:
        os._exit(1)


def _pieces(groups: Sequence[Sequence[Tensor | None]]) -> list[Tensor]:
    return [
        piece for group in groups for tensor in group if tensor is not None for piece in pieces_of(tensor)
    ]


class _Handlers:
    """A check is `begin`, `take_piece` until the tensors are whole, `verify` or `try_case`, and `end`."""

    _oracle: Oracle
    _modules: list[str]
    _groups: list[list[Any]]
    _awaited: Iterator[Tensor]

    def __init__(self, device: str, source: Source, window: Window) -> None:
        self._device_name = device
        self._source = source
        self._window = window
        self._references: dict[str, Function] = {}
        self._overridden: set[str] = set()  # torch's ops that loading the references has replaced.

    def begin(self, case: CaseSpec, from_side: bool, outlines: list[list[Outline | None]]) -> None:
        self._device.use_threads(case["threads"])
        target = case["reference"]
        self._oracle = Oracle(case, self._load(target, from_side) if target else torch_reference(case["op"]))
        self._modules = [self._source["module"], (target or "").partition(":")[0]]
        self._groups = [[outline and empty_from(outline) for outline in group] for group in outlines]
        self._awaited = iter(_pieces(self._groups))

    def take_piece(self) -> None:
        self._window.take(next(self._awaited))

    def verify(self, values_only: bool, kernel_code: list[str] | None) -> str | None:
        """Return the fault, if there is one."""
        with noting_torch_ops(self._overridden) as overrides:
            if kernel_code is None:
                fault, ran = self._find_fault(values_only), set[str]()
            else:
                with noting_own_code(self._modules) as ran:
                    fault = self._find_fault(values_only)
                self._importer.prove_origin()
        if shared := overrides | ran.intersection(kernel_code or ()):
            raise own_reference(min(shared))
        return fault

    def try_case(self) -> None:
        self._oracle.try_case(*self._groups)

    def end(self) -> None:
        del self._groups, self._awaited
        self._device.synchronize()
        self._device.release()

    def _find_fault(self, values_only: bool) -> str | None:
        inputs, upstream, outputs, gradients = self._groups
        try:
            self._oracle.verify(Results(outputs, gradients), inputs, upstream, values_only)
        except Fault as fault:
            return str(fault)
        return None

    def _load(self, target: str, from_side: bool) -> Function:
        if target not in self._references:
            before, module_count = self._first_kernels, len(sys.modules)
            self._references[target] = self._importer.helper(target, from_side)
            if len(sys.modules) > module_count:
                self._overridden = {op for op, now in torch_kernels().items() if now != before.get(op, now)}
        return self._references[target]

    @cached_property
    def _first_kernels(self) -> dict[str, list[str]]:
        return torch_kernels()

    @cached_property
    def _importer(self) -> Importer:
        return Importer(self._source)

    @cached_property
    def _device(self) -> Device:
        return open_device(self._device_name)
