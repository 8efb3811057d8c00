"""How many calls make a sample, and how many samples a process takes."""

import math
from dataclasses import dataclass

_CHECKED_SAMPLES = 8  # A kernel that goes wrong only after ten calls does so before its last check.
_SLOW_CALL_S = 0.25
_WARM_UP_UNDER_S = 0.001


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
