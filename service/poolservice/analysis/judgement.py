"""From estimates to verdicts, with false flags controlled over a whole report."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MAD_TO_SD = 1.4826  # For normal noise.
MIN_CHANGE = 0.02  # Nothing smaller is flagged.
RULED_OUT = 0.05  # `unchanged` means that a change this large is ruled out.
NEVER_HIDDEN = 0.10  # A clean report rules out a slowdown this large in every case.
WORTH_FINDING = 0.03  # More pairs are spent while a change this large is plausible.
HISTORY_COMMITS = 20  # How far back a series shows its noise.
_WIDEST_INTERVAL = math.log(1000)  # An interval wider than this says nothing.


@dataclass(frozen=True, slots=True)
class Judgement:
    """A verdict on a cost: a ratio above 1 is worse."""

    verdict: Literal["regressed", "improved", "unchanged", "inconclusive"]
    ratio: float
    interval: tuple[float, float] | None
    threshold: float | None  # The least change that could have been flagged.
    needs_more: bool


def false_discovery_cutoff(p_values: Floats, rate: float) -> float:
    """Return the p-value at or below which to flag (Benjamini-Hochberg)."""
    cutoffs = rate * np.arange(1, len(p_values) + 1) / len(p_values)
    passed = cutoffs[np.sort(p_values) <= cutoffs]
    return float(passed[-1] if len(passed) else cutoffs[0])


def judge(log_ratio: float, half_width: float, log_threshold: float) -> Judgement:
    """Flag a change that reaches its threshold. Otherwise see what the interval rules out."""
    reach = abs(log_ratio) + half_width
    verdict: Literal["regressed", "improved", "unchanged", "inconclusive"]
    if abs(log_ratio) >= log_threshold:
        verdict = "regressed" if log_ratio > 0 else "improved"
    else:
        verdict = "unchanged" if reach < math.log1p(RULED_OUT) else "inconclusive"
    interval = None
    if half_width < _WIDEST_INTERVAL:
        interval = (math.exp(log_ratio - half_width), math.exp(log_ratio + half_width))
    return Judgement(
        verdict=verdict,
        ratio=math.exp(log_ratio),
        interval=interval,
        threshold=math.expm1(log_threshold) if log_threshold < _WIDEST_INTERVAL else None,
        needs_more=abs(log_ratio) < log_threshold and reach >= math.log1p(WORTH_FINDING),
    )
