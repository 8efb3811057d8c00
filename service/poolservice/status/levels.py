"""Every case's unpaired values along one machine's track, in flat arrays. All are logs of costs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import MIN_CHANGE, Floats
from poolservice.status.track import Measured

Ints = NDArray[np.int64]

LEAST_MARGIN = math.log1p(MIN_CHANGE)
_LEVEL_POINTS = 5
_DEEPEST_DIP = math.log(1.25)  # A value further than this from those before it is a level of its own.
_ROUNDING = 1e-4  # Of 32-bit logs.
_LOG_RANGE = 200.0  # No two logs of samples lie further apart.


class Levels:
    """A place is an index into the track. The arrays are ordered by series, and then by place."""

    def __init__(self, track: Sequence[Measured], rates: Sequence[int]) -> None:
        """`rates` are the series for which higher is better."""
        self._places = len(track)
        keys = np.concatenate(
            [at.timed.astype(np.int64) * len(track) + place for place, at in enumerate(track)]
        )
        order = np.argsort(keys, kind="stable")
        # An entry of no series at either end spares every look-up a check of its bounds.
        self._keys = np.concatenate([[-1], keys[order], [np.iinfo(np.int64).max]])
        self._series = self._keys // len(track)
        logs = np.concatenate([[0], np.concatenate([at.logs for at in track])[order], [0]])
        self._values = np.where(np.isin(self._series, rates), -logs, logs)
        # Lifting each series above the one before lets one running minimum serve them all.
        lift = _LOG_RANGE * np.cumsum(np.diff(self._series, prepend=-1) > 0)
        self._lowest_from = np.minimum.accumulate((self._values + lift)[::-1])[::-1] - lift

    def places_that_rose(self) -> set[int]:
        """Return where some case rose and never came back. Only there can a regression still stand."""
        values, series = self._values, self._series
        rises = np.flatnonzero((np.diff(series) == 0) & (np.diff(values) >= LEAST_MARGIN - _ROUNDING)) + 1
        lowest = np.where(series[rises + 1] == series[rises], self._lowest_from[rises + 1], np.inf)
        is_higher = lowest >= values[rises - 1] + LEAST_MARGIN  # Cheap, and leaves few for the next test.
        rises, lowest = rises[is_higher], lowest[is_higher]
        return set(
            (self._keys[rises[lowest >= self._level(rises - 1) + LEAST_MARGIN]] % self._places).tolist()
        )

    def value_at(self, series: Ints, place: int) -> Floats:
        keys = series * self._places + place
        found = np.searchsorted(self._keys, keys)
        return np.where(self._keys[found] == keys, self._values[found], np.nan)

    def old_level(self, series: Ints, places: Ints) -> Floats:
        """Return each series' level up to its place, or NaN if it has no value that early."""
        found = np.searchsorted(self._keys, series * self._places + places, side="right") - 1
        return np.where((self._series[found] == series) & (places >= 0), self._level(found), np.nan)

    def first_place(self, series: Ints) -> Ints:
        """Return where each series has its first value. It means nothing for one that has none."""
        return np.asarray(self._keys[np.searchsorted(self._keys, series * self._places)] % self._places)

    def place_before(self, series: Ints, place: int) -> Ints:
        """Return where each series has its last value before this place, or -1."""
        found = np.searchsorted(self._keys, series * self._places + place) - 1
        return np.where(self._series[found] == series, self._keys[found] % self._places, -1)

    def lowest_after(self, series: Ints, place: int) -> Floats:
        found = np.searchsorted(self._keys, series * self._places + place, side="right")
        return np.where(self._series[found] == series, self._lowest_from[found], np.inf)

    def _level(self, entries: Ints) -> Floats:
        """One lucky value must set no level that is never reached again, so the few before it have a say."""
        earlier = np.maximum(entries[:, None] - np.arange(_LEVEL_POINTS), 0)
        values, last = self._values[earlier], self._values[entries]
        is_near = np.abs(values - last[:, None]) <= _DEEPEST_DIP
        is_own = self._series[earlier] == self._series[entries, None]
        return np.asarray(np.maximum(last, padded.medians(np.where(is_near & is_own, values, np.nan))))
