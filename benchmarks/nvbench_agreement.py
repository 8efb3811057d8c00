"""Time the same calls with poolbench's GPU timer and with NVBench, and fail if they differ by over 3%.

Needs `pip install "cuda-bench[cu13]"`.
"""

import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from cuda import bench

import poolkernels
from poolbench.worker.cuda import Cuda

MOST_DIFFERENCE = 0.03
SAMPLES = 100


def main() -> int:
    calls = {}
    for batch in (1, 8, 128):
        input = torch.randn(batch, 64, 112, 112, device="cuda")
        for library, pool in (("poolkernels", poolkernels.max_pool2d), ("torch", torch.max_pool2d)):
            calls[f"{library} max_pool2d {batch}x64x112x112"] = partial(pool, input, 3, 2, 1)

    gpu, ours = Cuda("cuda:0"), {}
    for name, call in calls.items():
        gpu.prepare(call)
        ours[name] = statistics.median(gpu.time(call, 1, SAMPLES, False))

    def under_nvbench(state: bench.State) -> None:
        call = calls[state.get_string("call")]
        with torch.cuda.stream(torch.cuda.ExternalStream(state.get_stream().addressof())):
            call()
            state.exec(lambda _: call(), batched=False)

    bench.register(under_nvbench).add_string_axis("call", list(calls))
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "nvbench.json")
        bench.run_all_benchmarks(["nvbench", "--quiet", "-d", "0", "--timeout", "1", "--json", str(report)])
        states = json.loads(report.read_text())["benchmarks"][0]["states"]

    differences = []
    for (name, seconds), state in zip(ours.items(), states, strict=True):
        summary = next(each for each in state["summaries"] if each["tag"] == "nv/cold/time/gpu/median")
        theirs = float(summary["data"][0]["value"])
        differences.append(seconds / theirs - 1)
        print(f"{name:40} {seconds * 1e6:8.1f} us, NVBench {theirs * 1e6:8.1f} us: {differences[-1]:+.1%}")
    return int(max(map(abs, differences)) > MOST_DIFFERENCE)


if __name__ == "__main__":
    sys.exit(main())
