"""Find the axis values that set flagged cases apart from the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence

Axes = Mapping[str, str]

_MAX_GROUPS = 3
_MIN_PURITY = 0.6  # Of the cases with a group's values, at least this share must be flagged.


def explain(flagged: Sequence[Axes], others: Sequence[Axes]) -> list[tuple[dict[str, str], int]]:
    """Return a few sets of axis values, each with the number of flagged cases that it accounts for."""
    groups: list[tuple[dict[str, str], int]] = []
    while len(flagged) > 1 and len(groups) < _MAX_GROUPS:
        axes, members = _best_group(flagged, others)
        if not axes:
            break
        groups.append((axes, members))
        flagged = [case for case in flagged if not axes.items() <= case.items()]
    return groups


def _best_group(flagged: Sequence[Axes], others: Sequence[Axes]) -> tuple[dict[str, str], int]:
    """Add the value that best tells the two kinds apart, for as long as that helps."""
    total = len(flagged)

    def fit(hits: int, misses: int) -> float:
        return 2 * hits / (total + hits + misses)  # F1

    axes: dict[str, str] = {}
    while True:
        hits, misses = _count_values(flagged), _count_values(others)
        best = max(hits, key=lambda value: fit(hits[value], misses[value]) * (hits[value] > 1), default=None)
        if best is None or hits[best] < 2 or fit(hits[best], misses[best]) <= fit(len(flagged), len(others)):
            break
        axis, text = best
        axes[axis] = text
        flagged, others = ([case for case in kind if case.get(axis) == text] for kind in (flagged, others))

    is_pure = len(flagged) >= _MIN_PURITY * (len(flagged) + len(others))
    if not is_pure or len(flagged) * 10 < total:
        return {}, 0
    return {axis: text for axis, text in flagged[0].items() if axis in axes}, len(flagged)


def _count_values(cases: Sequence[Axes]) -> Counter[tuple[str, str]]:
    return Counter(item for case in cases for item in case.items())
