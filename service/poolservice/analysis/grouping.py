"""Find the axis values that set flagged cases apart from the rest."""

from array import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Axes = Mapping[str, str]
Mask = NDArray[np.bool_]
Explanation = list[tuple[dict[str, str], int]]

_MAX_GROUPS = 3
_MIN_PURITY = 0.6  # Of the cases with a group's values, at least this share must be flagged.


def explain(flagged: Sequence[Axes], others: Sequence[Axes]) -> Explanation:
    """Return a few sets of axis values, each with the number of flagged cases that it accounts for."""
    is_flagged = np.arange(len(flagged) + len(others)) < len(flagged)
    return AxisIndex([*flagged, *others]).explain(is_flagged, ~is_flagged)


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

    def explain(self, flagged: Mask, others: Mask) -> Explanation:
        groups: Explanation = []
        while flagged.sum() > 1 and len(groups) < _MAX_GROUPS:
            axes, members = self._best_group(flagged, others)
            if not axes:
                break
            groups.append((axes, int(members.sum())))
            flagged = flagged & ~members
        return groups

    def families(self, among: Mask, least: int, most: int) -> list[NDArray[np.intp]]:
        """Return the `most` largest sets of cases that share a value, as indices into those `among`."""
        sizes = self._count(among)
        largest = [value for value in np.argsort(-sizes, kind="stable")[:most] if sizes[value] >= least]
        families = (np.flatnonzero(self._having(value)[among]) for value in largest)
        return list({family.tobytes(): family for family in families}.values())

    def _best_group(self, flagged: Mask, others: Mask) -> tuple[dict[str, str], Mask]:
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
            return {}, flagged
        in_order = self._value[self._case == flagged.argmax()].tolist()
        return dict(self._items[value] for value in in_order if value in chosen), flagged

    def _count(self, cases: Mask) -> NDArray[np.intp]:
        return np.bincount(self._value[cases[self._case]], minlength=len(self._items))

    def _having(self, value: int) -> Mask:
        having = np.zeros(self.size, bool)
        having[self._case[self._value == value]] = True
        return having
