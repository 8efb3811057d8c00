"""Reach every CPU kernel, and every way that it cuts up its work, at shapes chosen for csrc/cpu/choose.h."""

import platform
import subprocess
from contextlib import contextmanager

import pytest
import torch
from oracle import FLOATS, assert_same, check, make, usual_upstream

import poolkernels
from poolkernels import targets
from poolkernels.arguments import window
from poolkernels.build import CSRC

ROWS, PIXELS = "contiguous", "channels_last"

# Layout, shape, and either (kernel, stride, padding[, dilation]) or an output size in a list.
VARIANTS = {
    "slide-short-rows": (ROWS, (3, 50, 7, 7), (3, 1, 1)),
    "slide-rows-abreast": (ROWS, (2, 9, 21, 35), (5, 1, 2)),
    "slide-long-rows": (ROWS, (1, 2, 9, 403), (3, 2, 1)),
    "slide-by-three": (ROWS, (2, 5, 17, 59), (5, 3, 1)),
    "slide-dilated": (ROWS, (2, 3, 14, 45), (3, 2, 1, 4)),
    "slide-many-strips": (ROWS, (1, 3, 9001), (4, 1, 2)),
    "slide-unpadded-in-place": (ROWS, (3, 40, 131), (2, 2, 0)),
    "slide-sums-in-blocks": (ROWS, (1, 2, 700), (101, 1, 50)),
    "leap": (ROWS, (2, 3, 9, 131), (2, 5, 1)),
    "leap-dilated": (ROWS, (2, 3, 301), (3, 4, 1, 5)),
    "leap-many-strips": (ROWS, (1, 2, 20011), (2, 12, 0)),
    "pick": (ROWS, (2, 3, 23, 131), (7, 5, 3)),
    "pick-dilated": (ROWS, (2, 3, 301), (6, 4, 2, 2)),
    "pick-many-strips": (ROWS, (1, 2, 20011), (5, 4, 1)),
    "pick-adaptive": (ROWS, (2, 7, 25, 38), [7, 9]),
    "pick-growing": (ROWS, (2, 3, 5, 6), [13, 47]),
    "many-lines": (ROWS, (1, 2, 8, 9, 21), ((5, 5, 2), 2, 1)),
    "many-row-tables": (ROWS, (1, 1, 40, 41, 5), (3, 1, 1)),
    "gaps-between-windows": (ROWS, (2, 3, 20, 43), (2, 5, 0)),
    "repeated-rows": (ROWS, (2, 2, 40, 150), (8, 8, 0)),
    "direct": (PIXELS, (2, 123, 13, 14), (3, 2, 1)),
    "direct-narrow-pixels": (PIXELS, (2, 3, 19, 23), (2, 2, 0)),
    "direct-many-strips": (PIXELS, (1, 40, 3001), (3, 2, 1)),
    "direct-repeated-pixels": (PIXELS, (2, 24, 11, 50), (5, 5, 2)),
    "direct-adaptive": (PIXELS, (2, 37, 10, 11), [7, 4]),
    "direct-wide-pixels": (PIXELS, (2, 96, 9, 21), (3, 2, 1)),
    "direct-asking-ahead": (PIXELS, (1, 260, 7, 9), (3, 2, 1)),
    "small-planes": (PIXELS, (23, 20, 5, 6), (3, 2, 1)),
    "small-planes-narrow-pixels": (PIXELS, (1501, 3, 4, 3, 5), (2, 2, 1)),
    "small-planes-under-a-vector": (PIXELS, (45, 2, 3), [1]),
    "small-planes-adaptive": (PIXELS, (9, 12, 7, 7), [3, 9]),
    "small-planes-sums-in-blocks": (PIXELS, (10, 11, 15, 15), [1, 1]),
    "tiny": (PIXELS, (1, 2, 3, 4), (2, 2, 1)),
    "across-channels": (PIXELS, (2, 77, 12, 150), (5, 1, 2)),
    "across-narrow-pixels": (PIXELS, (2, 3, 6, 12, 13), (4, 1, 2)),
    "whole-rows-short": (ROWS, (3, 37, 7, 7), [1, 1]),
    "whole-rows-under-a-vector": (ROWS, (3, 37, 3), [1]),
    "whole-rows-long": (ROWS, (2, 19, 2001), [1]),
    "whole-rows-of-a-plane": (ROWS, (2, 3, 30, 41), [30, 1]),
    "windows-along": (ROWS, (2, 70, 1500), (200, 150, 70)),
    "windows-far-apart": (ROWS, (2, 3, 5, 2000), ((2, 3), (1, 500), 1, (1, 2))),
    "windows-in-pieces": (ROWS, (1, 2, 300001), [1]),
    "windows-tall": (ROWS, (1, 1, 4200, 3), [1, 2]),
    "windows-of-channels": (PIXELS, (2, 2100, 7, 7), [1, 1]),
    "windows-of-channels-in-pieces": (PIXELS, (1, 40, 5003), [1]),
    "windows-of-packed-pixels": (PIXELS, (2, 3, 30011), [1]),
    "windows-backward": (ROWS, (1, 2, 2), [5001]),
    "scatter-pieces-of-planes": (ROWS, (1, 1, 301, 203), (3, 2, 1)),
    "scatter-in-double": (PIXELS, (1, 20, 20, 20), (13, 1, 6)),
    "empty-windows": (PIXELS, (2, 9, 1, 700), ((2, 3), 1, 1, (2, 1))),
}
CASES = [
    pytest.param(reduction, *variant, id=f"{reduction}-{name}")
    for name, variant in VARIANTS.items()
    for reduction in ("max", "avg")
    if reduction == "max" or len(variant[2]) < 4
]


def call_of(reduction, shape, sizes):
    name = f"{reduction}_pool{len(shape) - 2}d"
    return (f"adaptive_{name}", (sizes,)) if isinstance(sizes, list) else (name, sizes)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("reduction", "layout", "shape", "sizes"), CASES)
def test_variant_matches_torch(reduction, layout, shape, sizes, dtype):
    op, args = call_of(reduction, shape, sizes)
    check(op, make(shape, dtype, "randn", layout), *args)
    if reduction == "max":
        check(op, make(shape, dtype, "special", layout), *args, return_indices=True)


@pytest.mark.parametrize(("reduction", "layout", "shape", "sizes"), CASES)
def test_variant_keeps_the_hard_rules(reduction, layout, shape, sizes):
    op, args = call_of(reduction, shape, sizes)
    for fill in ("zeros", "special", "const:-inf" if reduction == "max" else "const:0.1"):
        check(op, make(shape, "float32", fill, layout), *args, upstream_fill=fill)


@pytest.mark.parametrize(("reduction", "layout", "shape", "sizes"), CASES)
def test_variant_gives_the_same_bits_on_any_threads(reduction, layout, shape, sizes):
    op, args = call_of(reduction, shape, sizes)
    input = make(shape, "float32", "randn", layout).requires_grad_()

    def results(count):
        with threads(count):
            values = getattr(poolkernels, op)(input, *args)
            return values, *torch.autograd.grad(values, input, usual_upstream(values))

    for alone, shared in zip(results(1), results(5), strict=True):
        assert_same(shared, alone)


@pytest.mark.parametrize(
    ("op", "layout", "dtype", "shape", "args"),
    [
        ("max_pool2d", ROWS, "float32", (3, 37, 61), (3, 2, 1)),
        ("max_pool2d", PIXELS, "float32", (96, 21, 23), (3, 2, 1)),
        ("avg_pool2d", ROWS, "float32", (3, 37, 61), (5, 4, 1)),
        ("avg_pool2d", PIXELS, "bfloat16", (32, 21, 23), (3, 3, 1)),
        ("maximum", ROWS, "float32", (3, 1103), ()),
        ("minimum", ROWS, "bfloat16", (3, 1103), ()),
    ],
)
def test_results_that_go_past_the_cache_are_those_of_a_small_batch(op, layout, dtype, shape, args):
    def results(inputs):
        inputs = [input.detach().requires_grad_() for input in inputs]
        values = getattr(poolkernels, op)(*inputs, *args)
        return values.detach(), *torch.autograd.grad(values, inputs, values.detach())

    def repeated(tensor):
        size = 18_000_000 if args else 3 * 18_000_000  # maximum goes by each thread's part.
        return torch.cat([tensor] * (size // small[0].nbytes))

    small = [make((2, *shape), dtype, "randn", layout, seed=seed) for seed in range(1 if args else 2)]
    with threads(3):
        for large, expected in zip(results(map(repeated, small)), results(small), strict=True):
            assert torch.equal(large, repeated(expected))


@pytest.mark.parametrize("layout", [ROWS, PIXELS])
@pytest.mark.parametrize(
    "part", [(..., slice(None, None, 2)), slice(None, None, 2)], ids=["columns", "items"]
)
def test_a_strided_batch_is_taken_in_parts(layout, part):
    input = make((9, 6, 200, 210), "float32", "randn", layout)[part]
    check("max_pool2d", input, 3, 2)
    check("max_pool2d", input, 3, 2, return_indices=True)
    check("avg_pool2d", input, 3, 2)
    check("adaptive_avg_pool2d", input, 1)


@pytest.mark.parametrize(
    ("layout", "shape"), [(ROWS, (2, 3, 9, 9)), (ROWS, (1, 2, 99, 99)), (PIXELS, (2, 64, 9, 9))]
)
@pytest.mark.parametrize(
    ("dtype", "position"), [("uint8", 255), ("int64", -2), ("int64", 99 * 99), ("int64", 2**62)]
)
def test_a_position_outside_the_input_gets_no_gradient(layout, shape, dtype, position):
    upstream = poolkernels.max_pool2d(make(shape, layout=layout), 3, 2)
    positions = torch.full_like(upstream, position, dtype=getattr(torch, dtype))
    gradient = torch.ops.poolkernels.max_pool_backward(
        upstream, positions, window(2, 3, 2, 0, 1, False), [], shape[2:], layout == PIXELS
    )
    assert not gradient.any()


@pytest.mark.parametrize("dtype", [*FLOATS, "uint8", "int64"])
@pytest.mark.parametrize("op", ["maximum", "minimum"])
@pytest.mark.parametrize(
    ("shape", "other_shape", "other_layout"),
    [
        pytest.param((70001,), (70001,), "offset1", id="dense"),
        pytest.param((3,), (3,), ROWS, id="under-a-register"),
        pytest.param((61, 1103), (1103,), ROWS, id="repeated-row"),
        pytest.param((1103, 67), (1103, 1), ROWS, id="repeated-column"),
        pytest.param((301, 1), (303,), ROWS, id="outer"),
        pytest.param((5, 2001, 3), (5, 1, 3), ROWS, id="short-rows"),
        pytest.param((3, 5003), (3, 5003), "sliced", id="strided"),
        pytest.param((9, 31, 16, 5), (31, 1, 5), ROWS, id="summed-over-depth-and-width"),
    ],
)
def test_extremum_variant_matches_torch(op, dtype, shape, other_shape, other_layout):
    fill = "special" if dtype in FLOATS else "randint"
    check(op, make(shape, dtype, fill), make(other_shape, dtype, fill, other_layout, seed=1))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86 levels")
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v4"])
@pytest.mark.parametrize(("family", "element"), [("max", "Half"), ("avg", "double"), ("extremum", "int8_t")])
def test_kernels_compile_for_other_vector_widths(family, element, level):
    command = [word.replace("=native", f"={level}") for word in targets.cpu_library(family, element).compile]
    source = CSRC / "cpu" / f"{family}.cpp"
    subprocess.run([*command, "-fsyntax-only", f"-I{CSRC}", source], check=True)
