"""A pooling case as one sliding window, which is how libraries other than torch take it."""

import re
from dataclasses import dataclass
from typing import Any

from .protocol import CaseSpec, Refused

_OP = re.compile(r"(adaptive_)?(max|avg)_pool([123])d")


@dataclass(frozen=True)
class Window:
    is_max: bool
    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    ceil_mode: bool
    counts_padding: bool


def absent(what: str) -> Refused:
    """A peer is left out of a case that it cannot run."""
    return Refused("no_function", f"it has no {what}")


def window_of(case: CaseSpec) -> Window:
    found = _OP.fullmatch(case["op"])
    if not found or case["reference"]:
        raise absent(case["op"])
    args, dims, shape = case["args"], int(found[3]), case["shapes"][0]
    if len(shape) != dims + 2 or args.get("return_indices") or args.get("divisor_override"):
        raise absent("unbatched pooling, indices or divisor")

    def per_axis(size: Any) -> list[Any]:
        return size * (dims // len(size)) if isinstance(size, list) else [size] * dims

    if found[1]:
        axes = list(zip(shape[2:], per_axis(args["output_size"]), strict=True))
        if any(not output or length % output for length, output in axes):
            raise absent("windows of uneven size")
        kernel = [length // output for length, output in axes]
    else:
        kernel = per_axis(args["kernel_size"])
    return Window(
        is_max=found[2] == "max",
        kernel=kernel,
        stride=per_axis(args.get("stride") or kernel),
        padding=per_axis(args.get("padding", 0)),
        dilation=per_axis(args.get("dilation", 1)),
        ceil_mode=args.get("ceil_mode", False),
        counts_padding=args.get("count_include_pad", True),
    )
