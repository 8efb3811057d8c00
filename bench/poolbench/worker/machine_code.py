"""Asks a loaded impl where its CUDA machine code is."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

import torch

from .inputs import empty_input
from .loading import Function, Implementation
from .loading import loaded_files as loaded_files
from .protocol import CaseSpec, Refused

HOOK = "cuda_kernels"


class Whereabouts(TypedDict):
    gpu_architecture: str | None
    by_case: list[dict[str, str]] | None  # From the module's hook: each kernel's name and file.
    loaded: list[str]  # Every library and module in this process.
    package: str | None  # The folder of the module's package.


def whereabouts(
    implementation: Implementation, module: str, cases: Sequence[CaseSpec], architecture: str, device: str
) -> Whereabouts:
    of_gpu = None
    if device != "cpu":
        architecture = of_gpu = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
    by_case = None
    if hook := getattr(sys.modules.get(module), HOOK, None):
        answers = list(hook([partial(_try_case, implementation, case) for case in cases], architecture))
        if len(answers) != len(cases) or not all(isinstance(answer, dict) for answer in answers):
            raise Refused("raised", f"{module}.{HOOK} must return a dict of names and files for each call")
        by_case = [{str(name): str(Path(file).absolute()) for name, file in each.items()} for each in answers]
    top = sys.modules.get(module.partition(".")[0])
    package = next(iter(getattr(top, "__path__", ())), getattr(top, "__file__", None))
    return Whereabouts(
        gpu_architecture=of_gpu,
        by_case=by_case,
        loaded=sorted(set(loaded_files())),
        package=None if top is torch else package,
    )


def _try_case(implementation: Implementation, case: CaseSpec) -> None:
    try:
        function = implementation.function(case)
    except Refused:
        return  # An impl may leave an op to another.
    call_on_empty(function, case, "meta", implementation.helper(case["inputs"]) if case["inputs"] else None)


def call_on_empty(
    function: Function, case: CaseSpec, device_name: str, make_inputs: Function | None = None
) -> None:
    """Run a case's passes on tensors that have its shapes and strides, and no particular values."""
    dtype, device = getattr(torch, case["dtype"]), torch.device(device_name)
    layouts = [(shape, dtype) for shape in case["shapes"]]
    if make_inputs:
        made = make_inputs(case["shapes"], dtype, device)
        layouts = [(list(t.shape), t.dtype) for t in ([made] if isinstance(made, torch.Tensor) else made)]
    inputs = [empty_input(shape, kind, case["layout"], device) for shape, kind in layouts]
    learners = [t.requires_grad_() for t in inputs if case["backward"] and t.is_floating_point()]
    result = function(*inputs, **case["args"])
    outputs = [t for t in (result if isinstance(result, tuple | list) else [result]) if t.requires_grad]
    if learners and outputs:
        upstream = [empty_input(t.shape, t.dtype, case["layout"], device) for t in outputs]
        torch.autograd.grad(outputs, learners, upstream, allow_unused=True)
