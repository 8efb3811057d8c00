"""The GPU timer on a real GPU. test_cold_sampling.py covers its decisions everywhere."""

import time
from statistics import median

import pytest
import torch

from poolbench.worker.cuda import Cuda

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

SPIN_CYCLES = 4_000_000


@pytest.fixture(scope="module")
def gpu():
    """Only one: collecting an earlier one would free its buffer in the middle of a count of memory."""
    return Cuda("cuda:0")


def measured(gpu, call):
    """Return a call's time in SM cycles, which no other load on the host can change, and the notes."""
    call()
    gpu.prepare(call)
    seconds = median(gpu.time(call, 1, 9, False))
    clocks, notes = gpu.conditions()
    return seconds * clocks["sm_mhz"] * 1e6, " ".join(notes)


def spin():
    torch.cuda._sleep(SPIN_CYCLES)


def test_a_kernel_of_known_length_is_timed_right(gpu):
    cycles, notes = measured(gpu, spin)
    assert cycles == pytest.approx(SPIN_CYCLES, rel=0.1)
    assert "stream" not in notes
    assert "latency" not in notes


def test_slow_host_code_is_not_timed(gpu):
    def slow_to_launch():
        time.sleep(0.01)
        spin()

    cycles, notes = measured(gpu, slow_to_launch)
    assert cycles == pytest.approx(SPIN_CYCLES, rel=0.1)
    assert "latency" not in notes


def test_a_kernel_that_waits_for_the_gpu_does_not_deadlock(gpu):
    def waiting():
        spin()
        torch.cuda.synchronize()

    cycles, notes = measured(gpu, waiting)
    assert cycles > 0.9 * SPIN_CYCLES
    assert "launch latency" in notes


@pytest.mark.parametrize("joins", [False, True])
def test_work_on_a_side_stream_is_timed(gpu, joins):
    side = torch.cuda.Stream()

    def elsewhere():
        with torch.cuda.stream(side):
            spin()
        if joins:
            torch.cuda.current_stream().wait_stream(side)

    cycles, notes = measured(gpu, elsewhere)
    assert cycles > 0.8 * SPIN_CYCLES
    assert "outside the current stream" in notes


@pytest.mark.parametrize("priority", [0, -3])
def test_short_work_on_a_joined_side_stream_gets_no_head_start(gpu, priority):
    side = torch.cuda.Stream(priority=priority)
    short = 30_000  # About 15 microseconds: too little for the wall clock.

    def elsewhere():
        with torch.cuda.stream(side):
            torch.cuda._sleep(short)
        torch.cuda.current_stream().wait_stream(side)

    cycles, notes = measured(gpu, elsewhere)
    assert cycles > 0.8 * short
    assert "outside the current stream" in notes


def test_peak_memory_counts_scratch_buffers(gpu):
    def with_scratch():
        scratch = torch.ones(3 * 2**20, dtype=torch.uint8, device="cuda")
        return scratch[: 2**20].clone()

    assert gpu.peak_memory_bytes(with_scratch) == 4 * 2**20
