"""Notes which of a project's code a call ran. What both a kernel and its reference run, nothing checks."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch

from .loading import HELPER_PREFIX

_LIBRARIES = {*sys.stdlib_module_names, "torch", __name__.partition(".")[0]}
_KERNEL_KINDS = ("CPU", "CUDA", "Autograd", "Composite")


@contextmanager
def noting_own_code(modules: Collection[str]) -> Iterator[set[str]]:
    """Collect the project's Python functions that return a tensor, and its native functions and torch ops.

    The project is whatever is not installed, and the packages of `modules`, wherever they are.
    """
    packages = {module.partition(".")[0] for module in modules}
    ran: set[str] = set()

    @cache
    def is_own(module: str) -> bool:
        package = module.removeprefix(HELPER_PREFIX).partition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_installed = "/site-packages/" in file or "/dist-packages/" in file
        return bool(package) and package not in _LIBRARIES and (package in packages or not is_installed)

    def note(frame: FrameType, event: str, argument: Any) -> None:
        module, code = _module_of(frame), frame.f_code
        if event == "return" and is_own(module) and _holds_a_tensor(argument):
            ran.add(f"{module.removeprefix(HELPER_PREFIX)}.{code.co_name} (line {code.co_firstlineno})")
        elif event == "c_call" and is_own(argument.__module__ or ""):
            ran.add(f"{argument.__module__}.{argument.__name__}")
        elif event == "call" and (module, code.co_name) == ("torch._ops", "__call__") and frame.f_back:
            caller = _module_of(frame.f_back)
            namespace, _, name = str(frame.f_locals["self"]).partition(".")
            if namespace != "aten" and (is_own(caller) or caller.startswith(f"{__package__}.")):
                ran.add(f"torch.ops.{namespace}.{name.partition('.')[0]}")

    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(None)


def torch_kernels() -> dict[str, list[str]]:
    """Return where the kernels of each of torch's own ops were registered. An override changes that."""
    return {
        op: [line for line in torch._C._dispatch_dump(op).splitlines() if line.startswith(_KERNEL_KINDS)]
        for op in torch._C._dispatch_get_all_op_names()
        if op.startswith("aten::")
    }


@contextmanager
def noting_torch_ops(among: Collection[str]) -> Iterator[set[str]]:
    """Collect those of these ops that run, also inside other ops. The set is filled when the block ends."""
    ran: set[str] = set()
    if not among:
        yield ran
        return
    with torch.autograd.profiler.profile() as profile:
        yield ran
    ran |= {event.name for event in profile.function_events} & {op.partition(".")[0] for op in among}


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _holds_a_tensor(returned: object) -> bool:
    items = returned if isinstance(returned, tuple | list) else [returned]
    return any(isinstance(item, torch.Tensor) for item in items)
