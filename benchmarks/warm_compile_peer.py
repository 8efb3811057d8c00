"""Fill torch.compile's cache for a built-in suite, on all cores. `poolbench speed` would use one.

    python benchmarks/warm_compile_peer.py SUITE [DEVICE]

Set TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE=0 for both, or the peer keeps what it chose on a crowded GPU.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from poolbench.cases import expand
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.worker.loading import Implementation
from poolbench.worker.machine_code import call_on_empty
from poolbench.worker.protocol import COMPILED_TORCH, CaseSpec, Source


def compile_case(device: str, case: CaseSpec) -> None:
    nowhere = dict.fromkeys(Source.__annotations__)
    peer = Implementation(nowhere | {"module": COMPILED_TORCH, "directory": "."})
    call_on_empty(peer.function(case), case, device)
    torch.cuda.empty_cache()


def main(suite: str, device: str = "cuda") -> None:
    cases = expand(read_config(BUILT_IN_FILE, "the built-in suites"), suite, cores=None)
    workers = min(len(os.sched_getaffinity(0)), 12)  # Each holds a case's tensors on the GPU.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(compile_case, device), [case.spec for case in cases]))
    print(f"compiled the {len(cases)} cases of {suite}")


if __name__ == "__main__":
    main(*sys.argv[1:])
