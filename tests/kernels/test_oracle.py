"""The oracle rejects results that are only slightly wrong."""

import functools
import math

import pytest
import torch
from oracle import check, make

import poolkernels


def with_scaled_gradient(values, scale):
    return values.detach() + (values - values.detach()) * scale


FAULTS = {
    "sign of zero": ("max_pool2d", "zeros", lambda values: values + 0.0, "values"),
    "dropped NaN": ("max_pool2d", "randn+nan", lambda values: values.nan_to_num(math.inf), "values"),
    "NaN for a number": ("avg_pool2d", "randn", lambda values: values * math.nan, "values"),
    "number for infinity": ("avg_pool2d", "const:inf", lambda values: values.nan_to_num(), "values"),
    "rounded too far": ("avg_pool2d", "randn", lambda values: values.half().float(), "values"),
    "layout": ("avg_pool2d", "randn", torch.Tensor.contiguous, "not channels_last"),
    "gradient": ("max_pool2d", "randn", lambda values: with_scaled_gradient(values, 1.00001), "gradient"),
    "index": ("max_pool2d", "ties", lambda pair: (pair[0], pair[1].flip(0)), "indices"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    op, fill, spoil, complaint = FAULTS[fault]
    input, right = make((2, 3, 6, 6), "float32", fill, "channels_last"), getattr(poolkernels, op)
    options = {"return_indices": True} if fault == "index" else {}
    check(op, input, 2, **options)
    monkeypatch.setattr(
        poolkernels, op, functools.wraps(right)(lambda *args, **more: spoil(right(*args, **more)))
    )
    with pytest.raises(AssertionError, match=complaint):
        check(op, input, 2, **options)
