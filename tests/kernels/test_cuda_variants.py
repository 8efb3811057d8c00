"""Every CUDA kernel variant against the oracle: on a GPU, or on the host when emulated_cuda is loaded.

Small tensors normally share one plain kernel, so these tests lower that bar to reach the specialised ones.
"""

import random

import pytest
from exact_means import MEANS, check_exact_means
from oracle import FLOATS, check, make

from poolkernels.cuda_tuning import overridden

pytestmark = pytest.mark.gpu


@pytest.fixture
def cuda(request):
    with overridden(fewest_specialised=0):
        yield "cpu" if request.config.pluginmanager.hasplugin("emulated_cuda") else "cuda"


def check_pool(op, shape, dtype, layout, device, **options):
    if "max" in op:
        for fill in ("special", "zeros", "randn"):
            check(op, make(shape, dtype, fill, layout, device), **options)
        check(op, make(shape, dtype, "ties", layout, device), upstream_fill="special", **options)
    else:
        for fill in ("randn", "special"):
            check(op, make(shape, dtype, fill, layout, device), **options)


def window(kernel_size, stride, padding=0, **more):
    return {"kernel_size": kernel_size, "stride": stride, "padding": padding, **more}


SLIDING = {
    "aligned rows": ("max_pool2d", (2, 3, 18, 64), "bfloat16", "contiguous", window(3, 2, 1)),
    "odd rows": ("max_pool2d", (4, 3, 13, 27), "float16", "contiguous", window(3, 2, ceil_mode=True)),
    "odd everything": (
        "max_pool2d",
        (1, 3, 13, 27),
        "bfloat16",
        "contiguous",
        window(3, 1, 1, return_indices=True),
    ),
    "half-aligned rows": ("max_pool2d", (2, 3, 9, 20), "bfloat16", "contiguous", window(3, 2, 1)),
    "even rows": ("max_pool2d", (2, 3, 9, 22), "bfloat16", "contiguous", window(3, 2, 1)),
    "staged stores": ("max_pool2d", (1, 2, 6, 1100), "float32", "contiguous", window(4, 1, 1)),
    "unaligned": ("max_pool2d", (2, 3, 8, 16), "float32", "offset1", window(2, 2, return_indices=True)),
    "channel packs": ("max_pool2d", (2, 16, 9, 7), "float16", "channels_last", window(3, 1, 1)),
    "odd channels": (
        "max_pool2d",
        (2, 3, 9, 7),
        "float64",
        "channels_last",
        window(3, 2, 1, return_indices=True),
    ),
    "planes as rows": (
        "max_pool1d",
        (3, 3, 64),
        "bfloat16",
        "contiguous",
        window(4, 1, 2, dilation=3, return_indices=True),
    ),
    "padding alone": (
        "max_pool2d",
        (2, 3, 1, 12),
        "float32",
        "contiguous",
        window(2, 1, 1, dilation=2, return_indices=True),
    ),
    "dilated volume": ("max_pool3d", (1, 2, 8, 9, 12), "float32", "contiguous", window(3, 2, 1, dilation=2)),
    "gaps between windows": ("max_pool2d", (1, 4, 15, 16), "float32", "channels_last", window(2, 5, 1)),
    "one divisor": ("avg_pool2d", (2, 3, 9, 16), "float16", "contiguous", window(3, 1, 1)),
    "counted divisors": (
        "avg_pool2d",
        (2, 8, 9, 10),
        "bfloat16",
        "channels_last",
        window(3, 2, 1, count_include_pad=False),
    ),
    "overhang": ("avg_pool1d", (2, 3, 46), "float64", "contiguous", window(3, 2, 1, ceil_mode=True)),
    "long strides": (
        "avg_pool2d",
        (1, 3, 24, 48),
        "float32",
        "contiguous",
        window(7, 7, divisor_override=-3),
    ),
    "volume": ("avg_pool3d", (2, 2, 5, 6, 8), "bfloat16", "contiguous", window(3, 2, 1)),
}


@pytest.mark.parametrize("case", SLIDING)
def test_sliding_kernels(cuda, case):
    op, shape, dtype, layout, options = SLIDING[case]
    check_pool(op, shape, dtype, layout, cuda, **options)


@pytest.mark.parametrize("case", ["odd rows", "unaligned", "planes as rows", "one divisor"])
def test_bands_and_shifted_words(cuda, case):
    op, shape, dtype, layout, options = SLIDING[case]
    with overridden(bands=1, shifts=1):
        check_pool(op, shape, dtype, layout, cuda, **options)


GENERAL = {
    "short rows": (
        "adaptive_avg_pool2d",
        (3, 13, 7, 7),
        "bfloat16",
        "contiguous",
        {"output_size": 1},
        {"planes": 8},
    ),
    "runs": (
        "adaptive_max_pool2d",
        (2, 5, 24, 24),
        "float16",
        "contiguous",
        {"output_size": 1},
        {"planes": 2},
    ),
    "half runs": ("adaptive_max_pool2d", (2, 5, 18, 18), "float16", "contiguous", {"output_size": 1}, {}),
    "even adaptive": (
        "adaptive_avg_pool2d",
        (2, 5, 6, 8),
        "float32",
        "contiguous",
        {"output_size": (3, 2)},
        {"planes": 2},
    ),
    "blocks share a row": (
        "adaptive_max_pool1d",
        (1, 2, 40000),
        "float32",
        "contiguous",
        {"output_size": 1, "return_indices": True},
        {},
    ),
    "blocks share columns": (
        "adaptive_avg_pool2d",
        (1, 24, 60, 50),
        "float32",
        "channels_last",
        {"output_size": 1},
        {"parts": 4},
    ),
    "adaptive channels": (
        "adaptive_max_pool2d",
        (5, 8, 13, 11),
        "bfloat16",
        "channels_last",
        {"output_size": (4, 3)},
        {"planes": 2},
    ),
    "adaptive volume": (
        "adaptive_avg_pool3d",
        (2, 3, 9, 20, 23),
        "float64",
        "contiguous",
        {"output_size": (2, 3, 2)},
        {"slices": 64},
    ),
    "large window": ("max_pool2d", (1, 3, 40, 48), "float32", "contiguous", window(20, 12, 8), {}),
    "64-bit offsets": (
        "max_pool3d",
        (2, 4, 5, 6, 7),
        "float32",
        "channels_last",
        window(3, 2, 1, dilation=2),
        {"wide_indices": 1},
    ),
    "integers": (
        "max_pool2d",
        (2, 16, 6, 7),
        "int8",
        "channels_last",
        window(3, 2, 1, return_indices=True),
        {},
    ),
}


@pytest.mark.parametrize("case", GENERAL)
def test_general_kernels(cuda, case):
    op, shape, dtype, layout, options, tuning = GENERAL[case]
    with overridden(**tuning):
        if dtype in FLOATS:
            check_pool(op, shape, dtype, layout, cuda, **options)
        else:
            check(op, make(shape, dtype, "randint", layout, cuda), **options)


STAGED = {
    "short rows": ("adaptive_max_pool2d", (8, 17, 7, 7), "bfloat16", {"output_size": 1}),
    "short rows of sums": ("adaptive_avg_pool1d", (4, 33, 5), "float32", {"output_size": 1}),
    "uneven": ("adaptive_max_pool2d", (2, 3, 50, 38), "float32", {"output_size": (7, 9)}),
    "uneven volume": (
        "adaptive_max_pool3d",
        (2, 3, 9, 13, 24),
        "float16",
        {"output_size": (2, 3, 5), "return_indices": True},
    ),
    "wide rows": ("avg_pool2d", (1, 2, 30, 2052), "float32", window(11, 11, 3, count_include_pad=False)),
    "rows that no window covers": ("max_pool2d", (3, 3, 60, 36), "float32", window(17, (50, 17))),
}


@pytest.mark.parametrize("case", STAGED)
def test_staged_kernels(cuda, case):
    op, shape, dtype, options = STAGED[case]
    check_pool(op, shape, dtype, "contiguous", cuda, **options)


EXTREMA = {
    "packs and a tail": ("maximum", (4099,), (4099,), "float16", "contiguous", {}),
    "scalar": ("minimum", (4099,), (), "float32", "contiguous", {}),
    "bias": ("maximum", (4, 6, 5, 8), (6, 1, 1), "bfloat16", "contiguous", {}),
    "bias, channels last": ("minimum", (4, 8, 5, 3), (8, 1, 1), "float64", "channels_last", {}),
    "unaligned": ("maximum", (9, 64), (64,), "float32", "offset1", {"wide_indices": 1}),
    "alternating": ("maximum", (2, 3, 2, 3, 2, 3, 4), (3, 1, 3, 1, 3, 1), "float32", "contiguous", {}),
}


@pytest.mark.parametrize("case", EXTREMA)
def test_extremum_kernels(cuda, case):
    op, shape, other_shape, dtype, layout, tuning = EXTREMA[case]
    with overridden(**tuning):
        for fill in ("special", "randn"):
            check(
                op,
                make(shape, dtype, fill, layout, cuda),
                make(other_shape, dtype, fill, device=cuda, seed=1),
            )


@pytest.mark.parametrize("case", MEANS)
def test_an_exact_sum_gives_an_exact_mean(cuda, case):
    check_exact_means(*MEANS[case], cuda)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        # Each draw compiles kernels of its own, which is slow under the sanitizers.
        metafunc.parametrize(
            "seed", range(12 if metafunc.config.pluginmanager.hasplugin("emulated_cuda") else 160)
        )


def test_random_poolings(cuda, seed):
    draw = random.Random(seed)
    dims, family = (
        draw.choice([1, 2, 2, 3]),
        draw.choice(["max", "max", "avg", "adaptive_max", "adaptive_avg"]),
    )
    kernel = [draw.randint(1, (9, 5, 3)[dims - 1]) for _ in range(dims)]
    dilation = [draw.choice([1, 1, 2, 3]) if family == "max" else 1 for _ in kernel]
    sizes = [
        (k - 1) * d + draw.randint(1, (90, 20, 7)[dims - 1]) for k, d in zip(kernel, dilation, strict=True)
    ]
    sizes[-1] += -sizes[-1] % draw.choice([1, 2, 4, 8])
    if "adaptive" in family:
        options = {"output_size": [draw.choice([1, 2, draw.randint(1, size + 2)]) for size in sizes]}
    else:
        stride, padding = [draw.randint(1, 4) for _ in kernel], [draw.randint(0, k // 2) for k in kernel]
        options = window(kernel, stride, padding, ceil_mode=draw.random() < 0.5)
        options |= {"dilation": dilation} if family == "max" else {"count_include_pad": draw.random() < 0.5}
    if "max" in family:
        options["return_indices"] = draw.random() < 0.3
    shape = (draw.randint(1, 5), draw.choice([1, 3, 6, 8, 20]), *sizes)
    layout = draw.choice(["contiguous", "contiguous", "channels_last", "channels_last", "offset1"])
    tuning = {"planes": [0, 2, 8], "tile_depth": [0, 2], "bands": [0, 1], "shifts": [0, 1]}
    tuning = tuning | {"exact": [0, 1]} if seed % 2 else {"planes": [0, 2]}
    with overridden(**{name: draw.choice(values) for name, values in tuning.items()}):
        check_pool(f"{family}_pool{dims}d", shape, draw.choice(FLOATS), layout, cuda, **options)
