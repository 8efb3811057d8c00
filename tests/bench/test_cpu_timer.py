"""Which CPU samples are taken again. It counts calls, and never reads the clock."""

import mmap
import os

import pytest

from poolbench.worker.cpu import Cpu


@pytest.fixture
def cpu():
    cores = os.sched_getaffinity(0)
    yield Cpu()
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
        os.sched_setaffinity(int(thread), cores)


@pytest.mark.parametrize(("faulting_calls", "calls_made"), [(0, 5), (3, 8), (1000, 21)])
def test_a_sample_that_faults_in_new_pages_is_retaken_a_bounded_number_of_times(
    cpu, faulting_calls, calls_made
):
    calls = []

    def kernel():
        if len(calls) < faulting_calls:
            with mmap.mmap(-1, 64 * mmap.PAGESIZE) as fresh:
                fresh[:: mmap.PAGESIZE] = bytes(64)
        calls.append(None)

    cpu.prepare(lambda: None)
    assert len(cpu.time(kernel, 1, 5, False)) == 5
    assert len(calls) == calls_made
