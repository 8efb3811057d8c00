"""Coordinates for the small pictures that the templates draw as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# A line spans at least this ratio, so that noise looks flat and a step looks like one.
_LEAST_SPAN = math.log(1.2)
_SHADES = (0.05, 0.15, 0.4)


class Line(NamedTuple):
    """In a box of 100 by 24."""

    path: str
    last: tuple[float, float]


def line_of(values: Sequence[float | None]) -> Line | None:
    """Draw values on a log scale, bridging the gaps. A count of 0 lies below all others."""
    zero = min(filter(None, values), default=1) / 2
    logs = {at: math.log(value or zero) for at, value in enumerate(values) if value is not None}
    if len(logs) < 2:
        return None
    low, high = min(logs.values()), max(logs.values())
    middle, span = (low + high) / 2, max(high - low, _LEAST_SPAN)
    points = [
        (round(3 + 94 * at / (len(values) - 1), 2), round(12 - 18 * (log - middle) / span, 2))
        for at, log in logs.items()
    ]
    return Line("M" + " ".join(f"{x:g},{y:g}" for x, y in points), points[-1])


def bar_position(ratio: float) -> float:
    """Map a ratio to 4..96, with room near 1 for a few percent and still some for twice as slow."""
    return round(50 + 46 * max(-1, min(1, math.asinh(math.log(ratio) / 0.05) / 3.8)), 1)


def shade_of(ratio: float | None) -> int:
    """Return 0 to 3 for the size of a change. A case that has none is wrong or failed, the darkest."""
    size = abs(math.log(ratio)) if ratio else math.inf
    return sum(size >= math.log1p(edge) for edge in _SHADES)
