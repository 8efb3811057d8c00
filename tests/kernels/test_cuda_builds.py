"""How many CUDA kernels a layer needs as its input changes size, and which ones a suite times."""

import random
from functools import partial

import pytest
import torch
from oracle import lay_out

import poolkernels
from poolbench.cases import expand
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.worker.machine_code import call_on_empty
from poolkernels.build import CSRC
from poolkernels.cuda_planning import planned_kernels
from poolkernels.cuda_tuning import overridden

MOST_BUILDS = 6
LONGEST = {1: 20_000, 2: 400, 3: 64}


def train(op, shape, dtype, layout, options):
    input = lay_out(torch.empty(shape, dtype=dtype, device="meta"), layout).requires_grad_()
    output = getattr(poolkernels, op)(input, **options)
    torch.autograd.grad(output, input, torch.empty_like(output))


def draw_layer(draw):
    """Return an op, its arguments, and the shortest axis that has two windows."""
    dims, family = draw.choice([1, 2, 2, 3]), draw.choice(["max", "avg"])
    if draw.random() < 0.3:
        return f"adaptive_{family}_pool{dims}d", {"output_size": draw.choice([1, 1, 2, 4, 7])}, 2
    kernel = draw.choice([2, 3, 3, 4, 5, 7, 11, 20][: 4 if dims == 3 else None])
    stride = draw.choice([1, 2, kernel])
    options = {"kernel_size": kernel, "stride": stride, "padding": draw.choice([0, kernel // 2])}
    options["ceil_mode"] = draw.random() < 0.3
    if family == "avg":
        options["count_include_pad"] = draw.random() < 0.5
    return f"{family}_pool{dims}d", options, kernel + stride


@pytest.mark.parametrize("seed", range(60))
def test_a_layer_in_training_needs_few_builds_whatever_its_input_sizes(seed):
    draw = random.Random(seed)
    op, options, shortest = draw_layer(draw)
    dims = int(op[-2])
    dtype = draw.choice([torch.bfloat16, torch.float16, torch.float32, torch.float64])
    layout = draw.choice(["contiguous", "contiguous", "channels_last"])

    def shape():
        sizes = [shortest + int(LONGEST[dims] ** draw.random()) for _ in range(dims)]
        return draw.choice([1, 2, 3, 8, 32, 100]), 48, *sizes

    plans = planned_kernels([partial(train, op, shape(), dtype, layout, options) for _ in range(300)])
    assert 4 <= len({kernel for plan in plans for kernel in plan}) <= MOST_BUILDS


def test_the_planner_and_the_launcher_are_tuned_apart():
    call = partial(train, "max_pool2d", (64, 64, 32, 32), torch.float32, "contiguous", {"kernel_size": 2})
    for in_plans, expected in ((True, "Reduce"), (False, "SlidingForward")):
        with overridden(in_plans=in_plans, general_only=1):
            assert next(iter(planned_kernels([call])[0])).startswith(expected)


def test_the_gpu_suite_times_every_kernel():
    cases = expand(read_config(BUILT_IN_FILE, "the built-in suites"), "gpu", cores=None)
    calls = [partial(call_on_empty, getattr(poolkernels, case.op), case.spec, "meta") for case in cases]
    launched = {source for plan in planned_kernels(calls) for source in plan.values()}
    # Only higher derivatives gather, and a case has none.
    assert launched | {"cuda/gather.cu"} == {f"cuda/{path.name}" for path in CSRC.glob("cuda/*.cu")}
