"""Find the axis values that set flagged cases apart from the rest."""

from array import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Axes = Mapping[str, str]
Mask = NDArray[np.bool_]
Explanation = list[tuple[dict[str, str], int]]

_MAX_GROUPS = 3
_LARGE_SHARE = 0.25  # A change is large if it reaches this share of the second largest. One may be a freak.
_MIN_PURITY = 0.6  # Of the cases with a group's values, at least this share must be flagged.


def explain(flagged: Sequence[Axes], others: Sequence[Axes], sizes: Sequence[float]) -> Explanation:
    """Return a few sets of axis values, each with the number of flagged cases that it accounts for."""
    is_flagged = np.arange(len(flagged) + len(others)) < len(flagged)
    return AxisIndex([*flagged, *others]).explain(is_flagged, ~is_flagged, np.array(sizes))


class AxisIndex:
    """The axis values of many cases as numbers, so that asking again and again is cheap."""

    def __init__(self, cases: Iterable[Axes]) -> None:
        numbers: dict[tuple[str, str], int] = {}
        values, sizes = array("i"), []
        for case in cases:
            values.extend(numbers.setdefault(item, len(numbers)) for item in case.items())
            sizes.append(len(case))
        self.size = len(sizes)
        self._items = list(numbers)
        # One entry for each axis of each case.
        self._value = np.array(values, dtype=np.int32)
        self._case = np.repeat(np.arange(self.size, dtype=np.int32), sizes)

    def explain(self, flagged: Mask, others: Mask, sizes: NDArray[np.float64] | None = None) -> Explanation:
        """With `sizes`, how much each flagged case changed in the order of the cases, the large ones lead."""
        size = np.zeros(self.size)
        size[flagged] = 1 if sizes is None else sizes
        groups: Explanation = []
        while flagged.sum() > 1 and len(groups) < _MAX_GROUPS:
            large = flagged & (size >= _LARGE_SHARE * np.sort(size[flagged])[-2])
            values = self._best_values(large, others) or self._best_values(flagged, others)
            if not values:
                break
            members = np.logical_and.reduce([flagged, *map(self._having, values)])
            groups.append((dict(self._items[value] for value in values), int(members.sum())))
            flagged = flagged & ~members
        return groups

    def families(self, among: Mask, least: int, most: int) -> list[NDArray[np.intp]]:
        """Return the `most` largest sets of cases that share a value, as indices into those `among`."""
        sizes = self._count(among)
        largest = [value for value in np.argsort(-sizes, kind="stable")[:most] if sizes[value] >= least]
        families = (np.flatnonzero(self._having(value)[among]) for value in largest)
        return list({family.tobytes(): family for family in families}.values())

    def _best_values(self, flagged: Mask, others: Mask) -> list[int]:
        """Add the value that best tells the two kinds apart, for as long as that helps."""
        total, chosen = flagged.sum(), []
        while True:
            hits = self._count(flagged)
            fits = np.where(hits > 1, 2 * hits / (total + hits + self._count(others)), 0)  # F1
            if fits.max(initial=0) <= 2 * flagged.sum() / (total + flagged.sum() + others.sum()):
                break
            chosen.append(int(fits.argmax()))
            having = self._having(chosen[-1])
            flagged, others = flagged & having, others & having

        is_pure = flagged.sum() >= _MIN_PURITY * (flagged.sum() + others.sum())
        if not is_pure or flagged.sum() * 10 < total:
            return []
        in_order = self._value[self._case == flagged.argmax()].tolist()
        return [value for value in in_order if value in chosen]

    def _count(self, cases: Mask) -> NDArray[np.intp]:
        return np.bincount(self._value[cases[self._case]], minlength=len(self._items))

    def _having(self, value: int) -> Mask:
        having = np.zeros(self.size, bool)
        having[self._case[self._value == value]] = True
        return having
