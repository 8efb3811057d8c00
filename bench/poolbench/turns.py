"""How many calls make a sample, and how many samples a process takes."""

import math
from dataclasses import dataclass

_MOST_SAMPLES = 16
_CHECKED_SAMPLES = 8  # A kernel that goes wrong only after ten calls does so before its last check.
_SLOW_CALL_S = 0.25
_WARM_UP_UNDER_S = 0.001


@dataclass(frozen=True)
class Plan:
    loops: int
    samples: int  # Even, so that each side of a pair can go first equally often.
    warm_up: bool  # Each turn starts with untimed calls.


@dataclass(frozen=True)
class Pace:
    sample_s: float
    process_s: float
    least_samples: int


ALONE = Pace(sample_s=0.001, process_s=0.02, least_samples=4)
# Short turns leave the machine no time to change between the two sides.
PAIRED = Pace(sample_s=0.0002, process_s=0.008, least_samples=4)
# Waking a team of threads takes a varying time, which only a longer turn hides.
PAIRED_THREADS = Pace(sample_s=0.002, process_s=0.024, least_samples=6)


def plan(call_s: float, pace: Pace, *, is_checked: bool, on_gpu: bool) -> Plan:
    loops = 1 if on_gpu else math.ceil(pace.sample_s / call_s)
    least = 2 if call_s > _SLOW_CALL_S else _CHECKED_SAMPLES if is_checked else pace.least_samples
    samples = min(max(2 * round(pace.process_s / (loops * call_s) / 2), least), _MOST_SAMPLES)
    return Plan(loops, samples, warm_up=call_s < _WARM_UP_UNDER_S or pace is PAIRED_THREADS)
