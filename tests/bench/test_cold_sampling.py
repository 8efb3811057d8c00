"""The GPU timer's decisions, against a model of a GPU."""

from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolbench.worker.cold_sampling import ColdSampler, Launch, WallTime

DEFAULT_HZ = 2e9
LATENCY_S = 8e-6
HOLDING_S = 5e-6  # What it costs the timed stream that the others wait too.


@dataclass
class ModelGpu:
    kernel_s: float = 100e-6
    launch_s: float = 20e-6
    side_stream_s: float = 0.0
    joins: bool = False  # The current stream waits for the side stream.
    is_torchs: bool = True  # Otherwise the side stream cannot be held.
    waits: bool = False
    clock_shares: list[float] = field(default_factory=list)  # For the next launches.
    steady_share: float = 1.0
    wall_hiccups: int = 0
    pauses: list[float] = field(default_factory=list)
    default_sm_hz: float = DEFAULT_HZ

    def launch(self, call, hold_s, all_streams=False):
        share = self.clock_shares.pop(0) if self.clock_shares else self.steady_share
        holding_s = HOLDING_S * all_streams
        if call is not print:
            return Launch(1e-6 + holding_s, True, share * DEFAULT_HZ)
        leaked_s = max(0, self.launch_s - hold_s)
        head_start_s = 0 if all_streams and self.is_torchs else max(0, hold_s - self.launch_s)
        busy_s = max(self.kernel_s / share, (self.side_stream_s - head_start_s) * self.joins)
        return Launch(busy_s + leaked_s + holding_s, not (leaked_s or self.waits), share * DEFAULT_HZ)

    def wall_time(self, call):
        self.wall_hiccups -= 1
        busy_s = max(self.kernel_s / self.steady_share, self.side_stream_s) + 0.01 * (self.wall_hiccups >= 0)
        return WallTime(self.launch_s + busy_s * self.waits, self.launch_s + busy_s + LATENCY_S)

    def pause(self, seconds):
        self.pauses.append(seconds)


def prepared(gpu):
    sampler = ColdSampler(gpu)
    sampler.prepare(print)
    return sampler


@settings(derandomize=True, deadline=None)
@given(kernel_s=st.floats(1e-6, 0.1), launch_s=st.floats(1e-6, 0.003), later=st.floats(1, 30))
def test_launch_latency_never_leaks_even_when_the_host_slows_down(kernel_s, launch_s, later):
    gpu = ModelGpu(kernel_s, launch_s)
    sampler = prepared(gpu)
    gpu.launch_s *= later
    assert sampler.sample(print) == kernel_s
    assert sampler.conditions()[1] == []


def test_a_kernel_that_waits_is_timed_without_a_blocker_and_the_next_gets_it_back():
    gpu = ModelGpu(waits=True)
    sampler = prepared(gpu)
    assert sampler.sample(print) == pytest.approx(gpu.kernel_s + gpu.launch_s)
    assert "launch latency" in sampler.conditions()[1][0]
    gpu.waits = False
    assert sampler.prepare(print) == gpu.kernel_s


def test_throttled_samples_are_retaken_after_growing_pauses():
    gpu = ModelGpu()
    sampler = prepared(gpu)
    gpu.clock_shares = [0.5, 0.74, 0.6, 1.0, 0.76]
    assert [sampler.sample(print) for _ in range(2)] == [gpu.kernel_s, gpu.kernel_s / 0.76]
    assert gpu.pauses == [0.05, 0.05, 0.1]
    assert sampler.conditions() == ({"sm_mhz": 2000, "throttled_samples_retaken": 3}, [])


def test_a_locked_low_clock_is_waited_for_once_and_noted():
    gpu = ModelGpu(steady_share=0.6)
    sampler = prepared(gpu)
    gpu.pauses.clear()
    assert sampler.sample(print) == gpu.kernel_s / 0.6
    assert gpu.pauses == []
    assert "under 75%" in sampler.conditions()[1][0]


def test_work_on_a_side_stream_is_timed():
    sampler = prepared(ModelGpu(kernel_s=2e-6, side_stream_s=300e-6))
    assert sampler.sample(print) >= 300e-6
    assert "outside the current stream" in sampler.conditions()[1][0]


@settings(derandomize=True, deadline=None)
@given(side_s=st.floats(5e-6, 0.05), launch_s=st.floats(1e-6, 0.003))
def test_a_joined_side_stream_gets_no_head_start(side_s, launch_s):
    sampler = prepared(ModelGpu(2e-6, launch_s, side_s, joins=True))
    assert sampler.sample(print) >= side_s
    assert "outside the current stream" in sampler.conditions()[1][0]


def test_nor_does_a_joined_stream_that_torch_does_not_know():
    sampler = prepared(ModelGpu(kernel_s=2e-6, side_stream_s=2e-3, joins=True, is_torchs=False))
    assert sampler.sample(print) >= 2e-3


def test_a_few_slow_wall_times_do_not_cost_an_honest_kernel_its_events():
    gpu = ModelGpu(wall_hiccups=8)
    assert prepared(gpu).sample(print) == gpu.kernel_s
