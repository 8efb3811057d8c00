"""A CPU pool needs its results and a little scratch, however large the batch."""

import json
import os
import subprocess
import sys

import pytest
import torch

import poolkernels
from poolbench.worker.cpu import Cpu

# Layout, one item's shape, op and arguments: a call for each kernel of csrc/cpu/choose.h.
CALLS = [
    ("rows", (4, 40, 40), "pool2d", (3, 2, 1)),
    ("rows", (4, 1500), "pool1d", (200, 150)),
    ("rows", (4, 49), "pool1d", (49,)),
    ("pixels", (32, 40, 40), "pool2d", (2,)),
    ("pixels", (32, 40, 40), "pool2d", (7, 1, 3)),
    ("pixels", (3, 4, 4), "pool2d", (2,)),
    ("sliced", (4, 40, 80), "pool2d", (2,)),
]
ELEMENTS = 2**23


def scratch_bytes(op, layout, shape, args):
    input = torch.ones(ELEMENTS // torch.Size(shape).numel(), *shape)
    if layout == "pixels":
        input = input.contiguous(memory_format=torch.channels_last)
    input = (input[..., 1:] if layout == "sliced" else input).requires_grad_()
    pool, cpu = getattr(poolkernels, op), Cpu()
    values = pool(input, *args)
    upstream = torch.ones_like(values)

    def backward():
        return torch.autograd.grad(values, input, upstream, retain_graph=True)

    backward()
    kept = values.nbytes + values.numel() * ("max" in op)
    return [
        cpu.peak_memory_bytes(lambda: pool(input, *args)) - kept,
        cpu.peak_memory_bytes(backward) - input.nbytes,
    ]


@pytest.mark.parametrize("reduction", ["max", "avg"])
def test_scratch_is_small_beside_a_large_batch(reduction):
    # A heap that gives nothing back shows a call's peak.
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, __file__, reduction], env=os.environ | keeping)
    for call, found in zip(CALLS, json.loads(output), strict=True):
        # The input has 32 MB. A sliced one is copied 4 MB at a time, and the heap may move the copy about.
        assert min(found) > -(2**18), call
        assert max(found) < (2**24 if call[0] == "sliced" else 2**19), call


if __name__ == "__main__":
    calls = [(f"{sys.argv[1]}_{op}", layout, shape, args) for layout, shape, op, args in CALLS]
    print(json.dumps([scratch_bytes(*call) for call in calls]))
