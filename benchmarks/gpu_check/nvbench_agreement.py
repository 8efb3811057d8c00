"""Time the same calls with poolbench's GPU timer and with NVBench, and fail if they differ by over 3%.

NVBench flushes L2 by writing, so for this comparison our timer does too. Its own flush, by reading,
stands beside that: the difference is the write-back that a kernel would be charged for.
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
from poolbench.worker.cold_sampling import Call
from poolbench.worker.cuda import Cuda

MOST_DIFFERENCE = 0.03
RESOLUTION_S = 1e-6  # Two ticks of an event, which is over 3% of a short kernel.
SAMPLES = 100


class WritingFlush(Cuda):
    def flush_l2(self) -> None:
        self._twice_l2[: len(self._twice_l2) // 2].zero_()
        self.synchronize()


def times(gpu: Cuda, calls: dict[str, Call]) -> dict[str, float]:
    found = {}
    for name, call in calls.items():
        gpu.prepare(call)
        found[name] = statistics.median(gpu.time(call, 1, SAMPLES, False))
    return found


def main() -> int:
    calls = {}
    for batch in (1, 8, 128):
        input = torch.randn(batch, 64, 112, 112, device="cuda")
        for library, pool in (("poolkernels", poolkernels.max_pool2d), ("torch", torch.max_pool2d)):
            calls[f"{library} max_pool2d {batch}x64x112x112"] = partial(pool, input, 3, 2, 1)

    calls["sum of 100 MB"] = torch.randn(25_000_000, device="cuda").sum
    after_reading, ours = times(Cuda("cuda:0"), calls), times(WritingFlush("cuda:0"), calls)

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

    all_agree = True
    for (name, seconds), state in zip(ours.items(), states, strict=True):
        summary = next(each for each in state["summaries"] if each["tag"] == "nv/cold/time/gpu/median")
        theirs = float(summary["data"][0]["value"])
        all_agree &= abs(seconds - theirs) <= max(MOST_DIFFERENCE * theirs, RESOLUTION_S)
        print(
            f"{name:40} {seconds * 1e6:8.1f} us, NVBench {theirs * 1e6:8.1f} us: "
            f"{seconds / theirs - 1:+.1%}; after a flush by reading {after_reading[name] * 1e6:8.1f} us"
        )
    return int(not all_agree)


if __name__ == "__main__":
    sys.exit(main())
