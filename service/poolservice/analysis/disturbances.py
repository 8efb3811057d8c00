"""How large a change must be when a busy neighbour may have slowed the few processes that show it."""

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.analysis.segments import noise_of

_DOUBLING = np.log(1.95)  # Less a little noise. It is worth a look on any machine.
_ENOUGH_PROCESSES = 3  # A disturbance seldom hits so many alike.
_SPIKE_IN_STEPS = 3
_BEYOND_SPIKES = 2  # Twenty commits seldom hold the highest spike that a machine can make.
_BEYOND_OWN_SPIKES = 1.15  # Even past a doubling, or the end of a spike would be an improvement.
_LOWEST_BAR = 0.5  # Of a lone case's bar, however many cases move.


def least_without_history(processes: NDArray[np.int64]) -> Floats:
    """Return the least log change, by the slower side's processes: a doubling for one, half that for two."""
    return np.where(processes < _ENOUGH_PROCESSES, _DOUBLING / processes, 0)


def least_for_one_process(
    values: Floats, change: Floats, is_control: NDArray[np.bool_], step: Floats
) -> Floats:
    """Return each case's least log change, from the spikes in `values`: its head, and then its history.

    A neighbour may hit any case next, so a lone change must pass the highest spike of them all. But it
    seldom hits many at once. So k cases that move together need only pass any one commit's k-th highest.
    """
    values = padded.closed_up(values)[0]
    heights = np.nan_to_num(values[:, 1:-1] - np.maximum(values[:, :-2], values[:, 2:]))
    # No commit changes a control, so one that leaps ahead of the others was disturbed in this very run.
    leaps = change - (np.median(change[is_control]) if is_control.any() else 0)
    heights = np.column_stack([heights, np.where(is_control, leaps, 0)])
    # In a short history, a spike widens the very step that it is held against.
    step = np.minimum(step, np.sqrt(2) * noise_of(values, float(np.median(step))))
    own = np.where(heights > _SPIKE_IN_STEPS * step[:, None], heights, 0).max(axis=1)
    by_rank = np.sort(heights, axis=0).max(axis=1)[::-1].clip(0, own.max())
    bars = np.minimum(_BEYOND_SPIKES * by_rank, _DOUBLING)
    bars = np.maximum(bars, _LOWEST_BAR * bars[0])
    slower, faster = (_lowest_bar_passed(sign * leaps[~is_control], bars) for sign in (1, -1))
    return np.asarray(np.maximum(_BEYOND_OWN_SPIKES * own, np.where(change > 0, slower, faster)))


def _lowest_bar_passed(changes: Floats, bars: Floats) -> float:
    """Return the k-th bar for the largest k such that k changes reach it, or else the first."""
    passed = np.flatnonzero(np.sort(changes)[::-1] >= bars[: len(changes)])
    return float(bars[passed.max(initial=0)])
