"""Count the memory traffic of the CUDA kernels under emulation, at their real sizes. Needs no GPU.

    python tests/kernels/count_cuda_traffic.py [--suite NAME] [-k WORDS] [--tuning NAME=N] [--json]

loads, stores: the 32-byte sectors that a warp's requests touch, over the fewest that could hold their bytes.
L2, DRAM: the sectors moved there, over the floor, which is each sector once. See emulation/traffic.cpp.
"""

import argparse
import ctypes
import json
import re
import tempfile
from functools import partial
from pathlib import Path

import emulated_cuda
from rich.console import Console
from rich.table import Table

import poolkernels
from poolbench.cases import expand, select
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.worker.machine_code import call_on_empty
from poolkernels import cuda_planning, cuda_tuning, targets
from poolkernels.build import CSRC, build

# Duplicating a call would split one request in two.
COUNTING = ("-O1", "-fno-thread-jumps", "-fno-tree-ch", "-fno-tree-dominator-opts", "-DPOOL_COUNT_TRAFFIC")


def counting(roots, target, variant):
    match target.split():
        case ["kernel", source]:
            return emulated_cuda.kernel_target(source, variant, COUNTING, roots)
    text = targets.including("emulation/traffic.cpp")
    return emulated_cuda.host_target("the traffic counter", text, ["-O1"], roots)  # Fibers crash at -O2.


def copy_unrolled(folder):
    """Respell the pragma that g++ would ignore, and make it inline lambdas as nvcc does."""
    (folder / "cuda").mkdir()
    for source in (CSRC / "cuda").glob("*.cu*"):
        text = source.read_text().replace("#pragma unroll\n", "#pragma GCC unroll 1024\n")
        text = re.sub(r"(\[&\](?:<[^>]*>)?\([^)]*\))", r"\1 __attribute__((always_inline))", text)
        (folder / "cuda" / source.name).write_text(text)


def counts(case):
    counter = ctypes.CDLL(str(build(targets.requested("plan launches", ""))))
    counter.take_traffic.restype = ctypes.c_char_p
    with cuda_planning.planning():
        call_on_empty(getattr(poolkernels, case.op), case.spec, "meta")
    for line in counter.take_traffic().decode().splitlines():
        kernel, *numbers = line.split()
        loaded, least_loaded, stored, least_stored, l2, dram, floor = map(int, numbers)
        ratios = {"loads": loaded / least_loaded, "stores": stored / least_stored}
        yield {"case": case.label, "kernel": kernel, **ratios, "L2": l2 / floor, "DRAM": dram / floor}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--file", type=Path, default=BUILT_IN_FILE, help="a poolbench.toml")
    parser.add_argument("--suite", default="kernelbench")
    parser.add_argument("-k", action="append", default=[])
    parser.add_argument("--tuning", action="append", default=[], help="a setting of cuda_tuning.py")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    suite = expand(read_config(options.file, str(options.file)), options.suite, cores=None)
    cases = [case for case in select(suite, options.k) if "pool" in case.op]
    settings = {name: int(value) for name, value in (each.split("=") for each in options.tuning)}
    with tempfile.TemporaryDirectory() as folder:
        copy_unrolled(Path(folder))
        targets.requested = partial(counting, (Path(folder), CSRC, Path(__file__).parent))
        with cuda_tuning.overridden(**settings):
            rows = [row for case in cases for row in counts(case)]
    if options.json:
        print(json.dumps(rows))
        return
    table = Table(*rows[0], box=None)
    for case, kernel, *ratios in map(dict.values, rows):
        table.add_row(case, kernel.partition("<")[0], *(f"{ratio:.2f}" for ratio in ratios))
    Console(markup=False).print(table)


if __name__ == "__main__":
    main()
