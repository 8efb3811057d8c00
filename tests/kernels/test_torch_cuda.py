"""CUDA graphs, streams and devices."""

import subprocess
import sys

import pytest
import torch
from oracle import assert_same, check, make

import poolkernels

pytestmark = pytest.mark.gpu

SHAPE = (2, 8, 64, 64)


def both_passes(input):
    """Runs every family, and a reduction that is large enough to need scratch memory."""
    input = input.detach().requires_grad_()
    pooled = poolkernels.avg_pool2d(poolkernels.max_pool2d(input, 3, 1, 1), 3, 1, 1)
    values = poolkernels.maximum(pooled, poolkernels.adaptive_avg_pool1d(input.reshape(1, -1), 1))
    values = poolkernels.minimum(values, torch.tensor(1.5))
    return values.detach(), torch.autograd.grad(values, input, values.detach())[0]


def assert_all_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_same(*pair)


def test_a_graph_replays_on_new_values():
    input = make(SHAPE, device="cuda")
    both_passes(input)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes(input)
    for seed in (1, 2):
        input.copy_(make(SHAPE, seed=seed))
        graph.replay()
        assert_all_same(results, both_passes(input))


def test_the_first_call_of_a_process_may_be_captured():
    script = """
import torch, poolkernels
input, graph = torch.zeros(2, 8, 64, 64, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = poolkernels.max_pool2d(input, 3, 1, 1)
input.normal_()
graph.replay()
print(torch.equal(result, torch.nn.functional.max_pool2d(input, 3, 1, 1)))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
        == "True\n"
    )


def test_kernels_wait_their_turn_on_a_side_stream():
    source = make(SHAPE, device="cuda")
    expected, input = both_passes(source), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would run during the sleep, and read zeros.
        torch.cuda._sleep(200_000_000)
        results = both_passes(input.copy_(source))
    torch.cuda.synchronize()
    assert_all_same(results, expected)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_op_waits_for_the_device():
    input = make(SHAPE, device="cuda")
    expected = both_passes(input)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = both_passes(input)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_all_same(results, expected)


def test_the_last_device_while_the_first_is_current():
    last = f"cuda:{torch.cuda.device_count() - 1}"
    with torch.cuda.device(0):
        expected = both_passes(make(SHAPE, device="cuda:0"))
        results = both_passes(make(SHAPE, device=last))
        assert torch.cuda.current_device() == 0
    assert {str(result.device) for result in results} == {last}
    assert_all_same(results, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_0_dim_cpu_tensor_may_stand_beside_a_cuda_one(dtype):
    on_gpu, on_cpu = make((3, 5), device="cuda"), make((), dtype, "const:0.25")
    check("maximum", on_gpu, on_cpu)
    check("minimum", on_cpu, on_gpu)
