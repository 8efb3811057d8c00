"""torch's own samples in the other dtypes, and its error inputs."""

import pytest
import torch
from opinfo import info, samples
from oracle import EXTREMA, INTEGERS, OPS, check

import poolkernels


def other_dtypes(op):
    floats = ["float16", "bfloat16", "float64"]
    if op in EXTREMA:
        return [*floats, *INTEGERS, "bool"]
    return floats + {"max": list(INTEGERS), "avg": ["int64"], "ada": []}[op[:3]]


@pytest.mark.parametrize(("op", "dtype"), [(op, dtype) for op in OPS for dtype in other_dtypes(op)])
def test_samples(op, dtype, device):
    dtype = getattr(torch, dtype)
    if op.startswith("max_pool"):
        # These are the full product of the options, and slow to make. A prime step still meets every option.
        for sample in samples(op, device, torch.float32)[::23]:
            input = sample.input if dtype.is_floating_point else sample.input.long()
            check(op, input.to(dtype), *sample.args, **sample.kwargs)
    else:
        for sample in samples(op, device, dtype):
            check(op, sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("op", OPS)
def test_error_inputs(op, device):
    errors = list(info(op).error_inputs(device))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type):
            getattr(poolkernels, op)(sample.input, *sample.args, **sample.kwargs)
