"""Time each CUDA kernel under other launch parameters, beside the launch code's own choice.

    make gpu-sweep SWEEP="[-k TEXT] [--random N] [--save FILE]"

Prints each choice's share of the copy bandwidth, and the best alternative. Every alternative must also
give the chosen kernel's result. The timer is that of `poolbench run`.
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import os
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from poolbench.worker.devices import Device, open_device
from poolkernels import native, targets
from poolkernels.arguments import window
from poolkernels.build import BuildError, build
from poolkernels.cuda_planning import planned_kernels
from poolkernels.cuda_tuning import overridden

OPS = torch.ops.poolkernels
Settings = dict[str, int]
SAMPLES = 5
# Channels and spatial sizes; then kernel size, stride, padding and dilation, or an output size.
POOLINGS = [
    ("max", (64, 112, 112), (3, 2, 1, 1)),
    ("max", (128, 112, 112), (2, 2, 0, 1)),
    ("max", (256, 20, 20), (5, 1, 2, 1)),
    ("max", (192, 28, 28), (3, 1, 1, 1)),
    ("max", (64, 147, 147), (3, 2, 0, 1)),
    ("max", (64, 512, 512), (4, 1, 1, 1)),
    ("max", (192, 65536), (8, 1, 4, 3)),
    ("max", (128, 16000), (4, 4, 0, 1)),
    ("max", (64, 16, 56, 56), (2, 2, 0, 1)),
    ("max", (32, 64, 64, 128), (3, 2, 1, 3)),
    ("avg", (128, 56, 56), (2, 2, 0, 1)),
    ("avg", (192, 35, 35), (3, 1, 1, 1)),
    ("avg", (128, 65536), (8, 1, 4, 1)),
    ("avg", (16, 1024, 1024), (11, 11, 0, 1)),
    ("avg", (32, 32, 64, 128), (3, 2, 1, 1)),
    ("avg", (2048, 7, 7), 1),
    ("avg", (96, 56, 56), 1),
    ("max", (512, 14, 14), 1),
    ("avg", (512, 60, 60), 3),
    ("avg", (256, 13, 13), 6),
    ("max", (256, 50, 38), 7),
    ("max", (256, 13, 13), 4),
    ("avg", (256, 64, 64), 6),
]


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[], tuple[torch.Tensor, ...]]
    bytes_moved: int


def random_poolings(count: int, seed: int) -> Iterator[tuple]:
    draw = random.Random(seed)
    for _ in range(count):
        dims = draw.choice([1, 2, 2, 2, 3])
        kernel = draw.randint(2, (12, 7, 3)[dims - 1])
        sizes = [draw.randint(*[(200, 9000), (16, 200), (12, 48)][dims - 1]) for _ in range(dims)]
        family = draw.choice(["max", "avg"])
        dilation = draw.choice([1, 1, 1, 2]) if family == "max" else 1
        arguments = (kernel, draw.randint(1, kernel), draw.randint(0, kernel // 2), dilation)
        yield family, (8 * draw.randint(2, 24), *sizes), arguments


def pooling_jobs(
    family: str, shape: tuple, arguments: tuple | int, dtype: torch.dtype, last: bool, size: int, device: str
) -> list[Job]:
    dims = len(shape) - 1
    input = torch.randn(
        max(size // dtype.itemsize // math.prod(shape), 1), *shape, dtype=dtype, device=device
    )
    if last:
        input = input.movedim(1, -1).contiguous().movedim(-1, 1)
    sizes = ([], [arguments] * dims) if isinstance(arguments, int) else (window(dims, *arguments, False), [])
    output = (
        OPS.avg_pool(input.to("meta"), *sizes, True, None)
        if family == "avg"
        else OPS.max_pool(input.to("meta"), *sizes)
    )
    gradient = torch.randn_like(output, device=device)
    moved = input.nbytes + output.nbytes
    name = f"{family} {'x'.join(map(str, shape))} {arguments} {str(dtype)[6:]} {'last' if last else 'first'}"
    if family == "avg":
        return [
            Job(f"{name} forward", lambda: (OPS.avg_pool(input, *sizes, True, None),), moved),
            Job(
                f"{name} backward",
                lambda: (OPS.avg_pool_backward(gradient, *sizes, True, None, shape[1:], last),),
                moved,
            ),
        ]
    taps = OPS.max_pool_with_positions(input, *sizes, False)[1]
    return [
        Job(f"{name} forward", lambda: (OPS.max_pool(input, *sizes),), moved),
        Job(
            f"{name} training",
            lambda: OPS.max_pool_with_positions(input, *sizes, False),
            moved + taps.nbytes,
        ),
        Job(
            f"{name} backward",
            lambda: (OPS.max_pool_backward(gradient, taps, *sizes, shape[1:], last),),
            moved + taps.nbytes,
        ),
    ]


def alternatives(kernel: str) -> Iterator[Settings]:
    yield {}
    if kernel.startswith("Sliding"):
        is_last = "Access<true" in kernel
        axes = {"tile_height": [1, 2, 4], "tile_width": [1, 2]}
        yield from ({"bands": 1}, {"shifts": 1}, {"threads": 64}, {"tile_height": 2, "tile_width": 4})
        yield (
            {"access_bytes": 8, "tile_height": 4, "tile_width": 2}
            if is_last
            else {"tile_height": 8, "tile_width": 1}
        )
        yield {"general_only": 1}
        if "Slide<1," not in kernel:
            yield {"tile_depth": 2}
    elif not kernel.startswith(("Reduce", "Spread")):
        axes = {"general_only": [1]}
    else:
        axes = {
            "planes": [1, 2, 4, 8, 16],
            "slices": [1, 2, 4, 8, 16, 32, 64] if kernel.startswith("Reduce") else [0],
        }
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def plan(job: Job, with_alternatives: bool) -> list[tuple[Settings, dict[str, str]]]:
    """Return the settings to time, the launch code's own first, each with its kernels and their sources."""

    def kernels(settings: Settings) -> dict[str, str]:
        with overridden(in_plans=True, **settings):
            return planned_kernels([job.call])[0]

    others = alternatives(next(iter(kernels({})))) if with_alternatives else ()
    # Built alone, a variant takes a fraction of the time, and shows what sharing a kernel costs it.
    return [(settings, kernels(settings)) for settings in [{}, *({"exact": 1, **each} for each in others)]]


def build_all(sources: dict[str, str], architecture: str) -> None:
    def attempt(kernel: str) -> None:
        with contextlib.suppress(BuildError):  # It is reported when its turn comes to be timed.
            build(targets.cuda_kernel(sources[kernel], kernel, architecture))

    print(f"building {len(sources)} kernels", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, contextlib.redirect_stderr(io.StringIO()):
        list(pool.map(attempt, sources))


def checked_seconds(
    device: Device, job: Job, settings: Settings, expected: tuple[torch.Tensor, ...]
) -> float:
    with overridden(**settings):
        for actual, wanted in zip(job.call(), expected, strict=True):
            slack = 4 * torch.finfo(actual.dtype).eps if actual.is_floating_point() else 0
            if not torch.allclose(actual, wanted, rtol=slack, atol=4 * slack):
                raise RuntimeError("its result differs from the chosen kernel's")
        device.prepare(job.call)
        return statistics.median(device.time(job.call, 1, SAMPLES, False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only jobs whose name holds this text")
    parser.add_argument("--random", type=int, default=0, help="add this many randomly drawn poolings")
    parser.add_argument("--device", default="cuda", help="cpu only rehearses: it has no launch parameters")
    parser.add_argument("--megabytes", type=int, default=256, help="of each input")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--choices-only", action="store_true", help="time no alternatives")
    parser.add_argument("--build-only", metavar="ARCH", help="such as sm_90; needs no GPU")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="every time as JSON, kept up after each job"
    )
    options = parser.parse_args()
    native.load()
    poolings = [*POOLINGS, *random_poolings(options.random, options.seed)]
    cases = list(itertools.product(poolings, [torch.float32, torch.bfloat16], [False, True]))

    def jobs(case: tuple, device: str) -> list[Job]:
        pooling, dtype, last = case
        made = pooling_jobs(*pooling, dtype, last, options.megabytes << 20, device)
        return [job for job in made if options.k in job.name]

    cases = [case for case in cases if jobs(case, "meta")]
    plans = {job.name: plan(job, not options.choices_only) for case in cases for job in jobs(case, "meta")}
    if not plans:
        parser.error(f"-k: no job's name holds {options.k!r}")
    # The launch code's own choices are built first, in case time runs out.
    variants = [*(each[0] for each in plans.values()), *itertools.chain(*plans.values())]
    sources = {name: file for _, kernels in variants for name, file in kernels.items()}
    if options.build_only or options.device != "cpu":
        build_all(sources, options.build_only or "sm_{}{}".format(*torch.cuda.get_device_capability()))
    if options.build_only:
        return 0

    device = open_device("cpu" if options.device == "cpu" else "cuda:0")
    bandwidth = device.copy_bytes_per_s(None)
    print(f"copy bandwidth {bandwidth / 1e9:.0f} GB/s", flush=True)
    records, faults = [], 0
    for job in (job for case in cases for job in jobs(case, options.device)):
        expected, timed = job.call(), []
        for settings, kernels in plans[job.name]:
            try:
                share = job.bytes_moved / checked_seconds(device, job, settings, expected) / bandwidth
            except RuntimeError as error:
                print(f"{job.name} {settings} FAILED: {error}", flush=True)
                faults += 1
                if not settings:
                    raise
            else:
                timed.append({"settings": settings, "kernels": list(kernels), "share": share})
        best = max(timed, key=lambda each: each["share"])
        print(
            f"{job.name:58} {timed[0]['share']:4.0%}  best {best['share']:4.0%} {best['settings']}",
            flush=True,
        )
        records.append({"job": job.name, "timed": timed})
        if options.save:
            # A time-out may come at any moment, and must find a whole file.
            options.save.with_suffix(".part").write_text(json.dumps(records))
            options.save.with_suffix(".part").replace(options.save)
    for label, pick in (("chosen", lambda shares: shares[0]), ("best", max)):
        mean = statistics.geometric_mean(
            pick([each["share"] for each in record["timed"]]) for record in records
        )
        print(f"{label}: {mean:.0%} of the copy bandwidth (geometric mean)")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
