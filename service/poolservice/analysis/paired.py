"""Verdicts from pairs of fresh processes that took turns. They stay valid however often one looks.

Measure a round of pairs, call `judge_pairs` on all cases of the report, measure again those that
say `needs_more`, and stop whenever the budget ends. The test is the t-test's mixture likelihood
ratio, an e-value: with no real change, the chance that it ever reaches 1/p is at most p.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from poolservice.analysis.judgement import MIN_CHANGE, Judgement, false_discovery_cutoff, judge

PAIRS_PER_ROUND = 6  # A good step between looks. Any other is as valid.
_FALSE_DISCOVERY_RATE = 0.05
_INTERVAL_MISS_RATE = 0.1  # Over endless looks; a handful of looks miss far less often.
_MIN_PAIRS = 3
_MIN_SPREAD = 0.002  # A coarse timer can give equal ratios, which prove no more than close ones.
_EFFECT_VARIANCES = (1.0, 16.0, 256.0)  # The mixture expects a change of 1, 4 or 16 times the noise.


def pair_log_ratios(base: Sequence[Sequence[float]], head: Sequence[Sequence[float]]) -> list[float]:
    """Return one log of head over base for each pair of processes.

    Equally long lists are taken to have alternated, and are divided turn by turn so that drift cancels.
    """
    return [
        median(math.log(h / b) for b, h in zip(base_turns, head_turns, strict=True))
        if len(base_turns) == len(head_turns)
        else math.log(median(head_turns) / median(base_turns))
        for base_turns, head_turns in zip(base, head, strict=True)
    ]


def judge_pairs(log_ratios: Sequence[Sequence[float]]) -> list[Judgement]:
    """Judge a whole report. Pass every subject case, settled ones too, each with at least one pair."""
    if not log_ratios:
        return []
    estimates = [_trimmed_estimate(case) for case in log_ratios]
    p_values = np.array([math.exp(-_log_evidence(mean / error, n)) for mean, error, n in estimates])
    cutoff = false_discovery_cutoff(p_values, _FALSE_DISCOVERY_RATE)
    return [
        judge(
            mean,
            half_width=error * _critical_t(n, _INTERVAL_MISS_RATE),
            log_threshold=max(error * _critical_t(n, cutoff), math.log1p(MIN_CHANGE)),
        )
        for mean, error, n in estimates
    ]


def _trimmed_estimate(log_ratios: Sequence[float]) -> tuple[float, float, int]:
    """Return Yuen's trimmed mean, its standard error and the pairs kept: one disturbed pair hides nothing."""
    ordered = sorted(log_ratios)
    count = len(ordered)
    if count < _MIN_PAIRS:
        return sum(ordered) / count, math.inf, count
    cut = (count - 1) // 6
    kept = ordered[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = sum(winsorised) / count
    variance = sum((value - centre) ** 2 for value in winsorised) / (len(kept) - 1)
    return sum(kept) / len(kept), math.sqrt(max(variance, _MIN_SPREAD**2) / len(kept)), len(kept)


def _log_evidence(t: float, pairs: int) -> float:
    """Return the log of the e-value for a t statistic."""
    signal = t * t / max(pairs - 1, 1)
    logs = [
        pairs / 2 * (math.log1p(signal) - math.log1p(signal / (1 + pairs * variance)))
        - math.log1p(pairs * variance) / 2
        for variance in _EFFECT_VARIANCES
    ]
    top = max(logs)
    return top + math.log(sum(math.exp(value - top) for value in logs) / len(logs))


@lru_cache(maxsize=4096)
def _critical_t(pairs: int, p_value: float) -> float:
    """Return the least t whose e-value reaches 1 / p_value, or infinity if so few pairs never can."""
    low, high, needed = 0.0, 1e4, -math.log(p_value)
    if _log_evidence(high, pairs) < needed:
        return math.inf
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if _log_evidence(middle, pairs) < needed else (low, middle)
    return high
