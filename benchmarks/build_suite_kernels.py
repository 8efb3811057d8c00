"""Build the CUDA kernels of built-in suites on all cores. `poolbench run` would build them one at a time.

python benchmarks/build_suite_kernels.py SUITE...
"""

import contextlib
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

import poolkernels
from poolbench.cases import Case, expand
from poolbench.config import BUILT_IN_FILE, read_config


def call_once(case: Case) -> None:
    spec = case.spec
    inputs = []
    for shape in spec["shapes"]:
        is_last = spec["layout"] == "channels_last" and len(shape) > 2
        order = (0, *range(2, len(shape)), 1) if is_last else tuple(range(len(shape)))
        empty = torch.empty_permuted(shape, order, dtype=getattr(torch, spec["dtype"]), device="cuda")
        inputs.append(empty.requires_grad_(spec["backward"]))
    # Autograd's own thread would take the backward passes in turn.
    with torch.autograd.set_multithreading_enabled(False):
        result = getattr(poolkernels, case.op)(*inputs, **spec["args"])
        if spec["backward"]:
            values = result[0] if isinstance(result, tuple) else result
            torch.autograd.grad(values, inputs, torch.empty_like(values))


if __name__ == "__main__":
    file = read_config(BUILT_IN_FILE, "the built-in suites")
    for suite in sys.argv[1:]:
        cases = expand(file, suite, cores=None)
        with ThreadPoolExecutor(os.cpu_count()) as pool, contextlib.redirect_stderr(io.StringIO()):
            list(pool.map(call_once, cases))
        print(f"built the kernels of {len(cases)} cases of {suite}")
