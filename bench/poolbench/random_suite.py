"""Draws cases that no kernel was tuned on: every op, with odd shapes, windows, dtypes and layouts."""

import math
from dataclasses import replace
from random import Random
from typing import Any

from poolbench.config import ConfigFile, Entry

SUITE = "random"
_ELEMENTS = {False: (2e5, 4e6), True: (2e7, 1e8)}  # Of an input, by whether it is on a GPU.
_LENGTHS = {1: (32, 20_000), 2: (7, 250), 3: (5, 48)}
_MOST_KERNEL = {1: 16, 2: 9, 3: 5}
_DTYPES = {"float32": 5, "bfloat16": 2, "float16": 1, "float64": 1}


def with_random_suite(file: ConfigFile, count: int, seed: int, on_gpu: bool) -> ConfigFile:
    """Return the file with one suite, `SUITE`. A larger count draws the same cases first."""
    random = Random(seed)
    entries = [_entry(random, _between(random, *_ELEMENTS[on_gpu])) for _ in range(count)]
    return replace(file, config=file.config.model_copy(update={"suites": {SUITE: entries}}))


def _between(random: Random, least: float, most: float) -> int:
    """Each doubling is as likely as the next."""
    return round(least * math.pow(most / least, random.random()))


def _entry(random: Random, elements: int) -> Entry:
    dims = random.choice([1, 2, 2, 3])
    while True:
        channels, *spatial = (
            _between(random, 2, 512),
            *(_between(random, *_LENGTHS[dims]) for _ in range(dims)),
        )
        if batch := elements // (channels * math.prod(spatial)):
            break
    shapes = [[batch, channels, *spatial]]
    (kind,) = random.choices(["max", "avg", "adaptive_max", "adaptive_avg", "elementwise"], [4, 3, 1, 1, 1])
    op, args = f"{kind}_pool{dims}d", {}
    if kind == "elementwise":
        op = random.choice(["maximum", "minimum"])
        shapes.append([random.choice([size, size, 1]) for size in shapes[0]])
    elif kind.startswith("adaptive"):
        is_global = random.random() < 0.3
        args = {"output_size": [1 if is_global else _between(random, 1, length) for length in spatial]}
    else:
        args = _window(random, spatial, is_max=kind == "max")
    return Entry.model_validate(
        {
            "op": op,
            "shape": [shapes],
            "args": args,
            "dtype": random.choices(list(_DTYPES), list(_DTYPES.values())),
            "layout": random.choice(["contiguous", "channels_last"]),
            "pass": random.choice(["forward", "backward"]),
            "threads": random.choice([1, "all"]),
        }
    )


def _window(random: Random, spatial: list[int], is_max: bool) -> dict[str, Any]:
    axes = []
    is_dilated = is_max and random.random() < 0.25
    for length in spatial:
        kernel = min(_between(random, 2, _MOST_KERNEL[len(spatial)]), length)
        dilation = random.randint(1, min(5, (length - 1) // (kernel - 1))) if is_dilated else 1
        stride = random.choice([1, 2, kernel, random.randint(1, kernel + 1)])
        axes.append((kernel, stride, random.randint(0, kernel // 2), dilation))
    kernels, strides, paddings, dilations = map(list, zip(*axes, strict=True))
    args: dict[str, Any] = {"kernel_size": kernels, "stride": strides, "padding": paddings}
    if is_dilated:
        args["dilation"] = dilations
    if random.random() < 0.25:
        args["ceil_mode"] = True
    if not is_max and random.random() < 0.25:
        args["count_include_pad"] = False
    return args
