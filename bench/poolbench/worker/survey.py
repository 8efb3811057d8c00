"""Looks at the device and the cases before anything is measured."""

import inspect
import platform
import re
from contextlib import suppress
from importlib import metadata
from typing import Any

import torch

from .loading import torch_reference
from .protocol import CaseSpec, Refused, Survey
from .reference import ELEMENTWISE, POOLING, rejection


def survey(requested: str) -> Survey:
    device = _choose_device(requested)
    gpu = torch.cuda.get_device_properties(device) if device != "cpu" else None
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if gpu:
        versions["cuda"] = str(torch.version.cuda)
        with suppress(metadata.PackageNotFoundError):
            versions["triton"] = metadata.version("triton")
    return Survey(
        device=device,
        gpu_name=gpu.name if gpu else None,
        gpu_uuid=str(gpu.uuid) if gpu else None,
        versions=versions,
    )


def default_args(case: CaseSpec, reference: Any) -> list[str]:
    """Return the names of the case's arguments that only repeat the reference's default."""
    defaults: dict[str, Any] = {}
    if not case["reference"]:
        # Built-in functions have no Python signature.
        with suppress(AttributeError):
            arguments = getattr(torch.ops.aten, case["op"]).default._schema.arguments
            defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
        if "max_pool" in case["op"]:
            defaults["return_indices"] = False
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(reference).parameters.values()
        defaults |= {p.name: p.default for p in parameters if p.default is not p.empty}
    return [
        name
        for name, value in case["args"].items()
        if name in defaults and _distinct(value) == _distinct(defaults[name])
    ]


def _distinct(value: Any) -> Any:
    """Treat `[0, 0]` as `0`."""
    if isinstance(value, list | tuple):
        return value[0] if value and all(item == value[0] for item in value) else list(value)
    return value


def _choose_device(requested: str) -> str:
    if requested == "cpu" or (requested == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise Refused("no_device", f"torch {torch.__version__} {cause}. Use --device cpu")
    index = int(re.sub(r"\D", "", requested) or 0)
    if index >= torch.cuda.device_count():
        raise Refused("no_device", f"the last GPU is cuda:{torch.cuda.device_count() - 1}")
    return f"cuda:{index}"


def problem(case: CaseSpec) -> str | None:
    """Find what shows without data. Anything else shows when the reference first runs."""
    if case["reference"]:
        return None
    try:
        reference = torch_reference(case["op"])
        if case["inputs"]:
            return None
        if POOLING.fullmatch(case["op"]):
            # An empty batch gets every check and no work. Meta tensors would take a second of imports.
            is_batched = len(case["shapes"][0]) == int(case["op"][-2]) + 2
            shapes = [[min(size, 1 - is_batched) for size in s[:1]] + s[1:] for s in case["shapes"]]
            reference(*map(torch.zeros, shapes), **case["args"])
        elif case["op"] in ELEMENTWISE:
            torch.broadcast_tensors(*(torch.empty(shape, device="meta") for shape in case["shapes"]))
            reference(*(torch.zeros(()) for _ in case["shapes"]), **case["args"])
    except Refused as refusal:
        return str(refusal)
    except Exception as error:
        return rejection(error)
    return None
