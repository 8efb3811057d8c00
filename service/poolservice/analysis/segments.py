"""The detector's first pass: cut many series at once into level stretches, erring towards too many."""

import numpy as np

from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats

_LEVELS = 32  # Tried for every stretch. They are sampled from the series itself.
_MOST_FOR_ONE_VALUE = 3.0  # So a spike cannot pay for a stretch of its own.
_PRICE_OF_A_CUT = 1.1  # Times the log of the length.
_MAX_CUTS = 60
_TYPICAL_DIFFERENCE = 1.37  # Two thirds of the differences between normal values are smaller.


def noise_of(table: Floats, least: float) -> Floats:
    """Return each row's standard deviation. It is read from near neighbours, so steps hardly count."""
    lengths = padded.counts(table)[:, None]
    # In a short series most of the farther neighbours may lie across its one step.
    by_lag = [
        np.where(lengths > 10 * (lag - 1), table[:, lag:] - table[:, :-lag], np.nan) for lag in (1, 2, 3)
    ]
    sizes = np.sort(np.abs(np.hstack(by_lag)), axis=1)
    # Not the median: with two equally common levels, just half of the neighbours differ.
    typical = sizes[np.arange(len(table)), (padded.counts(sizes) - 1) * 2 // 3]
    return np.asarray(np.fmax(typical / _TYPICAL_DIFFERENCE, least))


def cuts_of(table: Floats, noise: Floats) -> list[list[int]]:
    """Return the cheapest cuts of each closed-up row, under a capped Student-t loss.

    Each round allows one more cut, and is a running minimum along the series. So Python never loops
    over values, and a quiet series is done after one round.
    """
    lengths = padded.counts(table)
    spent = _running_losses(table, noise, lengths)
    price = (_PRICE_OF_A_CUT * np.log(lengths)).astype(np.float32)[:, None]
    best = spent.min(axis=1)  # The least cost of each row's first t values.
    best[:, :1] = -price
    rows, cuts = np.arange(len(table)), [list[int]() for _ in table]
    for round_number in range(_MAX_CUTS):
        entered = (best + price[rows])[:, None, :] - spent
        total = np.minimum.accumulate(entered, axis=2)
        total += spent
        better = np.minimum(total.min(axis=1), best)
        going_on = (better < best - 0.01).any(axis=1) & (round_number < _MAX_CUTS - 1)
        for done in np.flatnonzero(~going_on) if round_number else ():
            cuts[rows[done]] = _trace_back(entered[done], total[done], int(lengths[rows[done]]))
        rows, best, spent = rows[going_on], better[going_on], spent[going_on]
        if not len(rows):
            break
    return cuts


def _running_losses(table: Floats, noise: Floats, lengths: np.ndarray) -> np.ndarray:
    """Return, by row and level, what the first t values cost."""
    rows = np.arange(len(table))[:, None]
    scaled = ((table - table[:, :1]) / (noise[:, None] * np.sqrt(3))).astype(np.float32)
    centres = 1 + np.arange(_LEVELS) * (lengths[:, None] - 3) // (_LEVELS - 1)
    levels = np.sort(scaled[rows[..., None], centres[..., None] + [-1, 0, 1]])[..., 1]
    losses = np.nan_to_num(scaled)[:, None, :] - levels[..., None]
    losses *= losses
    losses += 1
    np.minimum(losses, np.float32(np.exp(_MOST_FOR_ONE_VALUE / 2)), out=losses)
    np.log(losses, out=losses)
    losses *= np.where(np.isnan(scaled), 0, 2).astype(np.float32)[:, None, :]
    spent = np.zeros((len(table), _LEVELS, table.shape[1] + 1), np.float32)
    np.cumsum(losses, axis=2, out=spent[..., 1:])
    return spent


def _trace_back(entered: np.ndarray, total: np.ndarray, end: int) -> list[int]:
    cuts = []
    while end := int(entered[total[:, end].argmin(), :end].argmin()):
        cuts.append(end)
    return cuts[::-1]
