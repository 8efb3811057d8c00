"""Averages of small integers, whose sums are exact in any order. A mean must then be the quotient."""

import torch
from oracle import assert_same, make

import poolkernels

# With these counts of taps, a sum times the rounded reciprocal is not the quotient.
MEANS = {
    "121 taps": ("avg_pool2d", (2, 2, 24, 32), "float32", "contiguous", {"kernel_size": 11, "stride": 1}),
    "49 taps": ("avg_pool2d", (2, 4, 15, 14), "float64", "channels_last", {"kernel_size": 7, "stride": 2}),
    "halves": ("avg_pool1d", (2, 3, 400), "float16", "contiguous", {"kernel_size": 14, "stride": 1}),
    "counted taps": (
        "avg_pool1d",
        (2, 3, 99),
        "float32",
        "contiguous",
        {"kernel_size": 47, "stride": 2, "padding": 23, "count_include_pad": False},
    ),
    "columns": ("avg_pool2d", (2, 2, 24, 44), "float32", "contiguous", {"kernel_size": 11}),
    "short rows": ("adaptive_avg_pool2d", (4, 8, 7, 7), "float64", "contiguous", {"output_size": 1}),
    "global": ("adaptive_avg_pool2d", (2, 8, 11, 11), "float32", "channels_last", {"output_size": 1}),
    "uneven": ("adaptive_avg_pool1d", (2, 3, 121), "float32", "contiguous", {"output_size": 3}),
}


def check_exact_means(op, shape, dtype, layout, options, device):
    for fill in ("const:1", "ties"):
        input = make(shape, dtype, fill, layout, device)
        # torch adds these exactly too, and then divides.
        wide = input.cpu().to(torch.promote_types(input.dtype, torch.float32))
        expected = getattr(torch.nn.functional, op)(wide, **options).to(input.dtype)
        assert_same(getattr(poolkernels, op)(input, **options).cpu(), expected)
