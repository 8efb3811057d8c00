"""The detector's second pass: weigh each proposed cut of one series against that series' own noise."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from poolservice.analysis.judgement import Floats
from poolservice.analysis.padded import counts, median

MIN_BEFORE, MIN_AFTER = 2, 3  # Values on each side of a step. Fewer are a spike.
_PLAIN_STEP = 5.0  # In standard deviations. A step this large need not last long.
_WARP = 2.0  # Residuals beyond this many standard deviations are counted on a log scale.
_DOUBT_OF_FLIPS = 8.0
_BIN = 0.1
_BINS = 200  # On each side of zero.
_LEVEL_OFFSETS = np.linspace(-1.5, 1.5, 13, dtype=np.float32)[:, None]
_NEAR = np.array([1, 1, 1.01, 1, 1])  # A place counts with its neighbours; the middle one breaks ties.


@dataclass(frozen=True)
class Tuning:
    """benchmarks/change_points.py cross-validates the first four."""

    doubt: float = 4.5  # The log odds against a step at any one place.
    smoothing: float = 0.4  # Of the noise's density, in standard deviations.
    lasting: int = 20  # A shorter stretch must differ more from its neighbours.
    sureness: float = 0.45  # The chance, at least, that the step lies within two values of its place.
    least: float = 0.01  # The smallest step, as a log ratio.

    @property
    def least_noise(self) -> float:
        return self.least / 10


class _Weighed(NamedTuple):
    log_odds: float
    place: int
    sureness: float


def residuals_of(values: Floats, cuts: list[int]) -> Floats:
    stretches = (values[start:end] for start, end in pairwise([0, *cuts, len(values)]))
    return np.concatenate([stretch - median(stretch) for stretch in stretches])


def persistence(residuals: Floats) -> float:
    """Return how many values it takes to learn as much as from one, given residuals in deviations."""
    clipped = residuals.clip(-2.5, 2.5)
    clipped -= clipped.sum() / len(clipped)
    correlation = min(max(float(clipped[1:] @ clipped[:-1]) / (float(clipped @ clipped) + 1e-9), 0), 0.7)
    return (1 + correlation) / (1 - correlation)


def keeps_flipping(table: Floats) -> np.ndarray:
    """Whether each row jumps to and fro between two levels, with little in between."""
    count = np.maximum(counts(table), 1)
    centred = np.nan_to_num(table - (np.nansum(table, axis=1) / count)[:, None])
    squares = centred * centred
    second, third, fourth = (power.sum(axis=1) / count for power in (squares, squares * centred, squares**2))
    # Kurtosis less squared skewness is 1 for two exact levels, and 3 for normal noise.
    is_split = fourth * second - third**2 < 1.7 * second**3
    flips = (centred[:, 1:] * centred[:, :-1] < 0).sum(axis=1)
    return np.asarray(is_split & (flips >= np.maximum(count / 8, 8)))


def steps_among(values: Floats, noise: float, cuts: list[int], tuning: Tuning) -> list[int]:
    """Drop the weakest cut until all that remain are likelier than not, and return their best places."""
    scaled, cuts = (values - values[0]) / noise, list(cuts)
    weighed: list[_Weighed | None] = [None] * len(cuts)
    is_fresh = False
    if keeps_flipping(values[None])[0]:  # Then a stay at one level is luck, unless it is very long.
        tuning = replace(tuning, doubt=tuning.doubt + _DOUBT_OF_FLIPS)
    while cuts:
        if not is_fresh:
            scales = _Scales(scaled, noise, cuts, tuning)
        edges = [0, *cuts, len(values)]
        current = [known or scales.weigh(*edges[at : at + 3]) for at, known in enumerate(weighed)]
        weakest = current.index(min(current))
        if current[weakest].log_odds <= 0:
            del cuts[weakest], current[weakest]
            weighed = [None if at in (weakest - 1, weakest) else known for at, known in enumerate(current)]
            is_fresh = True
        elif is_fresh:  # What was dropped is noise, so the rest is weighed once more with it.
            weighed, is_fresh = [None] * len(cuts), False
        else:
            return sorted({found.place for found in current if found.sureness > tuning.sureness})
    return []


class _Scales:
    """The cost of a residual is learned from the series, so its spikes and its second level cost little."""

    def __init__(self, scaled: Floats, noise: float, cuts: list[int], tuning: Tuning) -> None:
        self._values, self._noise, self._tuning = scaled.astype(np.float32), noise, tuning
        residuals = residuals_of(scaled, cuts)
        distances = np.arange(-2 * _BINS, 2 * _BINS + 1) * (_BIN / tuning.smoothing)
        seen = np.bincount(_bins(residuals), minlength=2 * _BINS + 1)
        density = np.convolve(seen, 1 / (1 + distances**2 / 3) ** 2, "valid")
        self._fit = np.log(density / density.max()) / persistence(residuals)

    def weigh(self, start: int, cut: int, end: int) -> _Weighed:
        """Sum over the levels on both sides, and over every place between the neighbouring cuts."""
        values, tuning = self._values[start:end], self._tuning
        is_inside = start > 0
        places = np.arange(MIN_BEFORE + is_inside, len(values) - MIN_AFTER + 1)
        before, after = median(values[: cut - start]), median(values[cut - start :])
        step = abs(after - before)
        if (
            step * self._noise < tuning.least
            or min(cut - start + 1, end - cut) < MIN_AFTER
            or not len(places)
        ):
            return _Weighed(-1e9 + step, cut, 0)

        levels = np.array([before, after, median(values)], np.float32)[:, None, None] + _LEVEL_OFFSETS
        fits = self._fit.take(_bins(values - levels))
        left = _log_sum(fits[0].cumsum(axis=1))[places - 1]
        right = _log_sum(fits[1, :, ::-1].cumsum(axis=1))[::-1][places]
        level = _log_sum(fits[2].sum(axis=1))

        lasting = min(tuning.lasting, len(self._values) / 3)
        shares = np.minimum(places / lasting, 1) * np.minimum((len(values) - places) / lasting, 1)
        brevity = 6 / (1 + (step / _PLAIN_STEP) ** 2) * np.log(shares)
        size = math.log(0.25 / (min(step, 30) + 2 * tuning.least / self._noise))
        log_odds = left + right + brevity + (size - level - tuning.doubt)
        total = float(_log_sum(log_odds))
        near = np.convolve(np.exp(log_odds - np.logaddexp(total, 0)), _NEAR)[2:-2]
        best = int(near.argmax())
        return _Weighed(total, start + int(places[best]), float(near[best]))


def _bins(residuals: np.ndarray) -> np.ndarray:
    warped = np.arcsinh(residuals / _WARP) * (_WARP / _BIN) + (_BINS + 0.5)
    return np.asarray(warped.clip(0, 2 * _BINS).astype(np.intp))


def _log_sum(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))
