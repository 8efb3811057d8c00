"""How large a change must be when a busy neighbour may have slowed the few processes that show it.

Each bar is a log change.
"""

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.analysis.segments import noise_of

Mask = NDArray[np.bool_]

ENOUGH_PROCESSES = 3  # From so many on, their own spread shows a disturbance.
_DOUBLING = np.log(1.95)  # Less a little noise. Only a machine that shows such leaps can excuse it.
_SPIKE_IN_STEPS = 3
_BEYOND_SPIKES = 2  # The highest spike that was seen is seldom the highest that a machine can make.
_BEYOND_CONTROLS = 3  # Two runs show even less of that than a history does.
_BEYOND_OWN_SPIKES = 1.15  # Or the end of a spike would be an improvement.
_AT_THE_LEVEL = (0.8, 1.15)  # Shares of the way from one side to the other.
_LOWEST_BAR = 0.5  # Of a lone case's bar, however many cases move.


def largest_leap(change: Floats, is_control: Mask) -> float:
    """No commit changes a control, so this shows how far a case can move between these runs by itself."""
    return float(np.abs(_leaps(change, is_control)[is_control]).max(initial=0))


def bar_without_history(change: Floats, is_control: Mask) -> float:
    return float(max(_DOUBLING, _BEYOND_CONTROLS * largest_leap(change, is_control)))


def bars_from_history(values: Floats, change: Floats, is_control: Mask, step: Floats) -> Floats:
    """Return each case's bar, from the spikes in `values`: its head, and then its history.

    A neighbour may hit any case next, so a lone change must pass the highest spike of them all. But it
    seldom hits many at once. So k cases that move together need only pass any one commit's k-th highest.
    """
    values = padded.closed_up(values)[0]
    heights = np.nan_to_num(values[:, 1:-1] - np.maximum(values[:, :-2], values[:, 2:]))
    leaps = _leaps(change, is_control)
    heights = np.column_stack([heights, np.where(is_control, leaps, 0)])
    # In a short history, a spike widens the very step that it is held against.
    step = np.minimum(step, np.sqrt(2) * noise_of(values, float(np.median(step))))
    spikes = np.where(heights > _SPIKE_IN_STEPS * step[:, None], heights, 0)
    ranked = np.sort(np.sort(heights, axis=0)[::-1], axis=1).clip(0, spikes.max())
    # The worst commit's spikes may have been a real slowdown, which the next one took back.
    worst, surely_noise = ranked[:, -1], ranked[:, -2].copy()
    surely_noise[0] = max(surely_noise[0], spikes[is_control].max(initial=0))
    bars = np.maximum(_BEYOND_SPIKES * surely_noise, np.minimum(_BEYOND_SPIKES * worst, _DOUBLING))
    bars = np.maximum(bars, _LOWEST_BAR * min(bars[0], _DOUBLING))
    slower, faster = (_lowest_bar_passed(sign * leaps[~is_control], bars) for sign in (1, -1))
    return np.asarray(
        np.maximum(_BEYOND_OWN_SPIKES * spikes.max(axis=1), np.where(change > 0, slower, faster))
    )


def bars_for_two_levels(base: Floats, head: Floats, change: Floats) -> Floats:
    """Some cases run at either of two speeds, by chance. Few processes may then agree by luck.

    So none of them may lie at the other side's level. One that lies elsewhere was only disturbed.
    """
    towards = np.hstack([base - padded.medians(base)[:, None], padded.medians(head)[:, None] - head])
    is_few = padded.counts(towards) <= 2 * ENOUGH_PROCESSES
    towards *= np.sign(change)[:, None]
    farthest = np.where(towards < _AT_THE_LEVEL[1] * np.abs(change)[:, None], towards, 0).max(axis=1)
    return np.asarray(is_few * farthest / _AT_THE_LEVEL[0])


def _leaps(change: Floats, is_control: Mask) -> Floats:
    """Return how far each case moved beyond the machine as a whole."""
    return np.asarray(change - (np.median(change[is_control]) if is_control.any() else 0))


def _lowest_bar_passed(changes: Floats, bars: Floats) -> float:
    """Return the k-th bar for the largest k such that k changes reach it, or else the first."""
    passed = np.flatnonzero(np.sort(changes)[::-1] >= bars[: len(changes)])
    return float(bars[passed.max(initial=0)])
