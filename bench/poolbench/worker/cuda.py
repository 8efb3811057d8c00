"""Timing on a GPU: one cold launch between two events, queued behind a blocker.

The blocker is a kernel that spins for a set number of cycles, so unlike one that waits for the host it cannot
deadlock. `cold_sampling` decides how long it must be, and which samples count.
"""

import time
from statistics import median
from time import perf_counter  # Bound before the code under test could patch it.

import torch

from .cold_sampling import Call, ColdSampler, Launch, WallTime

_GAUGE_CYCLES = 400_000  # About 0.2 ms, so that the cost of its launch misreads the clock by 2% at most.
_EVENT_TICK_S = 0.5e-6
_COPY_BYTES = 2**30
_KEPT_SHARE = 1 / 16  # Of the memory. Up to four workers share the device, each with its checker.
# torch hands out so many streams for each priority, in turn. See c10/cuda/CUDAStream.h.
_POOLED_STREAMS, _PRIORITIES = 32, (0, -1, -2, -3)


class Cuda:
    def __init__(self, name: str) -> None:
        self.torch_device = torch.device(name)
        torch.cuda.set_device(self.torch_device)
        properties = torch.cuda.get_device_properties(self.torch_device)
        self._memory_bytes: int = properties.total_memory
        self._twice_l2 = torch.zeros(2 * properties.L2_cache_size // 4, dtype=torch.float32, device=name)
        self._stream = torch.cuda.current_stream()
        self._other_streams = [
            torch.cuda.Stream(priority=priority) for priority in _PRIORITIES for _ in range(_POOLED_STREAMS)
        ]
        self._start, self._stop, self._gauged = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self._idle_s = 0.0
        self.default_sm_hz: float = 1e3 * getattr(properties, "clock_rate", 0)
        # Events and kernels load on first use, which may wait for the device: do that outside any sample.
        self.launch(lambda: None, 0.0)
        if not self.default_sm_hz:
            self.default_sm_hz = max(self.launch(lambda: None, 0.0).sm_hz for _ in range(50))
        self._idle_s = median(self.wall_time(lambda: None).total_s for _ in range(9))
        self._sampler = ColdSampler(self)

    def launch(self, call: Call, hold_s: float, all_streams: bool = False) -> Launch:
        self.flush_l2()
        if hold_s:
            torch.cuda._sleep(int(hold_s * self.default_sm_hz))
        self._start.record(self._stream)
        for stream in self._other_streams if all_streams else ():
            stream.wait_event(self._start)
        call()
        self._stop.record(self._stream)
        # The time that a known number of cycles takes is the SM clock, as the kernel left it.
        torch.cuda._sleep(_GAUGE_CYCLES)
        self._gauged.record(self._stream)
        was_held = not self._start.query()
        self.synchronize()
        return Launch(
            seconds=max(self._start.elapsed_time(self._stop) / 1e3, _EVENT_TICK_S),
            was_held=was_held,
            sm_hz=_GAUGE_CYCLES / (self._stop.elapsed_time(self._gauged) / 1e3),
        )

    def wall_time(self, call: Call) -> WallTime:
        self.flush_l2()
        start = perf_counter()
        call()
        launched = perf_counter()
        self.synchronize()
        return WallTime(launched - start, max(perf_counter() - start - self._idle_s, _EVENT_TICK_S))

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def use_threads(self, threads: int | None) -> None:
        torch.set_num_threads(1)  # Idle OpenMP threads spin, and could delay the thread that launches.

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch_device)

    def prepare(self, call: Call) -> float:
        call()
        return self._sampler.prepare(call)

    def time(self, call: Call, loops: int, samples: int, warm_up: bool) -> list[float]:
        return [self._sampler.sample(call) for _ in range(samples)]

    def conditions(self) -> tuple[dict[str, float], list[str]]:
        return self._sampler.conditions()

    def peak_memory_bytes(self, call: Call) -> int | None:
        self.synchronize()
        torch.cuda.reset_peak_memory_stats()
        # Requested bytes do not depend on which cached block the allocator happens to hand out.
        before: int = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call()
        self.synchronize()
        peak: int = torch.cuda.memory_stats()["requested_bytes.all.peak"]
        return peak - before

    def copy_bytes_per_s(self, threads: int | None) -> float:
        size = min(_COPY_BYTES, self._memory_bytes // 8)
        source = torch.randn(size // 4, device=self.torch_device)
        target = torch.empty_like(source)
        self.prepare(lambda: target.copy_(source))
        return 2 * source.nbytes / median(self.time(lambda: target.copy_(source), 1, 15, False))

    def release(self) -> None:
        if torch.cuda.memory_reserved() > _KEPT_SHARE * self._memory_bytes:
            torch.cuda.empty_cache()

    def flush_l2(self) -> None:
        """By reading: lines that were written would have to go back to memory in the timed kernel's time."""
        self._twice_l2.sum()
        self.synchronize()
