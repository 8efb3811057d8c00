"""How many calls make a sample, and how many samples a process takes."""

import math
from dataclasses import dataclass

_CHECKED_SAMPLES = 8  # A kernel that goes wrong only after ten calls does so before its last check.
_SLOW_CALL_S = 0.25
_WARM_UP_UNDER_S = 0.001

_FAST_CALL_S = 0.0001
_CALLS_OF_A_FAST_KERNEL = 400
_CALLS_OF_ANY_KERNEL = 32
_UNTIMED_CALLS = 4  # At least: the first call, a warm-up, and a check on either side of timing.
_LEAST_REPEATS = 8
_MOST_REPEATING_S = 2.0


@dataclass(frozen=True)
class Plan:
    loops: int
    samples: int
    warm_up: bool  # Each turn starts with untimed calls.


@dataclass(frozen=True)
class Pace:
    sample_s: float
    process_s: float
    least_samples: int
    most_samples: int


ALONE = Pace(sample_s=0.001, process_s=0.02, least_samples=4, most_samples=16)
# Short turns leave the machine no time to change between the two sides.
PAIRED = Pace(sample_s=0.00005, process_s=0.008, least_samples=4, most_samples=24)
# Waking a team of threads takes a varying time, which only a longer turn hides.
PAIRED_THREADS = Pace(sample_s=0.002, process_s=0.024, least_samples=6, most_samples=12)


def plan(call_s: float, pace: Pace, *, is_checked: bool, on_gpu: bool) -> Plan:
    loops = 1 if on_gpu else math.ceil(pace.sample_s / call_s)
    least = 2 if call_s > _SLOW_CALL_S else _CHECKED_SAMPLES if is_checked else pace.least_samples
    samples = min(max(round(pace.process_s / (loops * call_s)), least), pace.most_samples)
    return Plan(loops, samples, warm_up=call_s < _WARM_UP_UNDER_S or pace is PAIRED_THREADS)


def repeats(call_s: float, timed_calls: int) -> int:
    """Return how many more calls a checked process makes, to meet faults that come late or now and then."""
    wanted = _CALLS_OF_A_FAST_KERNEL if call_s < _FAST_CALL_S else _CALLS_OF_ANY_KERNEL
    missing = max(wanted - timed_calls - _UNTIMED_CALLS, _LEAST_REPEATS)
    return min(missing, int(_MOST_REPEATING_S / call_s))
