"""Hypothesis strategies for valid calls of every op."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from oracle import FLOATS, LAYOUTS, UPSTREAM_LAYOUTS, check, make


def seeded(examples: int) -> settings:
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


@dataclass(frozen=True)
class Call:
    op: str
    inputs: list[tuple[tuple[int, ...], str, str, str]]  # shape, dtype, fill and layout
    options: dict[str, Any]
    upstream_layout: str

    def check(self, device: str) -> None:
        tensors = [make(*recipe, device, seed) for seed, recipe in enumerate(self.inputs)]
        check(self.op, *tensors, upstream_layouts=[self.upstream_layout], **self.options)


def _recipe(draw: st.DrawFn, shape: Sequence[int], dtype: str) -> tuple[tuple[int, ...], str, str, str]:
    fills = ("randn", "ties", "randn+nan", "special", "zeros") if dtype in FLOATS else ("randint", "ties")
    layouts = (*LAYOUTS, "contiguous", "channels_last", "channels_last")
    return tuple(shape), dtype, draw(st.sampled_from(fills)), draw(st.sampled_from(layouts))


@st.composite
def pool_calls(draw: st.DrawFn, op: str, dtypes: Sequence[str], most_elements: int) -> Call:
    dims, dtype = int(op[-2]), draw(st.sampled_from(dtypes))
    leading = [draw(st.sampled_from([1, 2, 3, 4, 8, 16, 19, 32, 67]))]
    if draw(st.integers(0, 4)):
        leading.insert(0, draw(st.sampled_from([1, 1, 1, 2, 2, 2, 3, 3, 0])))
    longest = max(round((most_elements / max(math.prod(leading), 1)) ** (1 / dims)), 2)
    lengths = [draw(st.integers(1, min(longest, 6)) | st.integers(1, longest)) for _ in range(dims)]
    options = (_adaptive_options if "adaptive" in op else _window_options)(draw, op, lengths)
    if "max" in op:
        options["return_indices"] = draw(st.booleans())
    return Call(
        op, [_recipe(draw, leading + lengths, dtype)], options, draw(st.sampled_from(UPSTREAM_LAYOUTS))
    )


def _adaptive_options(draw: st.DrawFn, op: str, lengths: list[int]) -> dict[str, Any]:
    kept = st.none() if len(lengths) > 1 else st.nothing()
    sizes = st.tuples(*(st.integers(1, 4) | st.integers(1, length + 5) | kept for length in lengths))
    return {"output_size": draw(sizes | st.sampled_from([1, 1, 2, 7]))}


def _window_options(draw: st.DrawFn, op: str, lengths: list[int]) -> dict[str, Any]:
    """May lengthen an axis, so that a window fits."""

    def axis(length: int) -> tuple[int, int, int, int]:
        kernel = draw(st.integers(1, 3) | st.integers(1, 7) | st.integers(1, min(length, 300)))
        dilation = draw(st.sampled_from([1, 1, 1, 2, 3] if "max" in op and kernel <= 7 else [1]))
        stride = draw(st.integers(1, 3) | st.just(kernel) | st.integers(1, kernel + 3))
        return kernel, stride, draw(st.integers(0, kernel // 2)), dilation

    axes = (
        [axis(min(lengths))] * len(lengths) if draw(st.booleans()) else [axis(length) for length in lengths]
    )
    for at, (kernel, _, padding, dilation) in enumerate(axes):
        lengths[at] = max(
            lengths[at], kernel if op == "avg_pool3d" else dilation * (kernel - 1) + 1 - 2 * padding
        )
    names = ("kernel_size", "stride", "padding", "dilation")
    options: dict[str, Any] = dict(
        zip(names, zip(*axes, strict=True), strict=True), ceil_mode=draw(st.booleans())
    )
    if "avg" in op:
        del options["dilation"]
        options["count_include_pad"] = draw(st.booleans())
        if len(lengths) > 1:
            options["divisor_override"] = draw(st.sampled_from([None, None, None, 1, 7, -3]))
    return options


@st.composite
def extremum_calls(draw: st.DrawFn, op: str, dtypes: Sequence[str], most_elements: int) -> Call:
    shape: list[int] = []
    for _ in range(draw(st.integers(0, 6))):
        size = draw(st.sampled_from([2, 3, 1, 4, 5, 8, 17, 64, 131, 1030]))
        shape.insert(0, size if size * math.prod(shape) <= most_elements else 1)
    inputs = []
    dtype = draw(st.sampled_from(dtypes))
    for _ in range(2):
        own = shape
        if draw(st.booleans()):
            own = [size if draw(st.booleans()) else 1 for size in shape[draw(st.integers(0, len(shape))) :]]
        inputs.append(_recipe(draw, own, draw(st.just(dtype) | st.sampled_from(dtypes))))
    return Call(op, inputs, {}, draw(st.sampled_from(UPSTREAM_LAYOUTS)))
