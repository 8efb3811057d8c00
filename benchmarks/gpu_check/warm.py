"""Fill the build cache of poolkernels or of torch.compile, on all cores. A run would use only one."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import poolkernels
from poolbench.cases import expand, select
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.worker.loading import compiled, torch_reference
from poolbench.worker.machine_code import call_on_empty
from poolbench.worker.protocol import CaseSpec

_MOST_WORKERS = 12  # Each holds a case's tensors on the GPU.


def compile_case(device: str, case: CaseSpec) -> None:
    call_on_empty(compiled(torch_reference(case["op"])), case, device)
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("impl", choices=["poolkernels", "compile"])
    parser.add_argument("--device", required=True)
    parser.add_argument("--suite", required=True)
    parser.add_argument("-k", action="append", default=[])
    options = parser.parse_args()
    suite = expand(read_config(BUILT_IN_FILE, "the built-in suites"), options.suite, cores=None)
    cases = [case.spec for case in select(suite, options.k)]

    if options.impl == "compile":
        workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(compile_case, options.device), cases))
        return
    calls = [partial(call_on_empty, getattr(poolkernels, case["op"]), case) for case in cases]
    if options.device == "cuda":
        architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
        poolkernels.cuda_kernels([partial(call, "meta") for call in calls], architecture)
    calls[0](options.device)  # Planning builds all but the launcher.


if __name__ == "__main__":
    main()
