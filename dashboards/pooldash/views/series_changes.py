"""What happened in one series' history: its steps and drifts, and which of them still matter."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from poolservice.analysis.changes import Trend, trend_of
from poolservice.analysis.judgement import RULED_OUT
from poolservice.catalog import Catalog
from poolservice.compare.cases import cost_sign
from poolservice.comparison import Revision
from poolservice.history import HistoryPoint
from poolservice.run_format import LEAST_SAMPLE, Better

_SUSPECTS = 10


class Shift(NamedTuple):
    """A step or a drift."""

    kind: str
    verdict: str
    ratio: float
    before: Revision  # The last commit with a value.
    after: Revision
    commits: int  # How many may have caused a step: those that have no value too.
    suspects: list[Revision]  # The newest of them.
    changed_versions: dict[str, tuple[str | None, str | None]]
    stands: bool  # A regression of which at least half, or a factor of two, is still there.

    @property
    def size(self) -> float:
        return abs(_log(self.ratio))


class Story(NamedTuple):
    trend: Trend
    shifts: list[Shift]  # The newest first.
    lead: Shift | None  # The largest regression that stands, or else the newest change.
    departure: float | None  # The latest value over its level, if far from it. A change takes a few commits.
    faults: list[HistoryPoint]  # The wrong or failed points with which the history ends, oldest first.

    @property
    def departure_leads(self) -> bool:
        if self.departure is None:
            return False
        return not (self.lead and self.lead.stands and self.lead.size > abs(_log(self.departure)))


def story_of(catalog: Catalog, line: Sequence[str], points: Sequence[HistoryPoint], better: Better) -> Story:
    """`line` is the branch, newest first."""
    values = [point.value for point in points]
    trend = trend_of(values)
    now = next((level for level in reversed(trend.levels) if level is not None), 0.0)
    places = {sha: place for place, sha in enumerate(line)}
    shifts = []
    for change in reversed(trend.changes):
        before = next((point for point in points[: change.start][::-1] if point.value is not None), points[0])
        versions: dict[str, tuple[str | None, str | None]] = {}
        for point in points[change.start : change.end + 1]:
            versions |= point.changed_versions
        rise, left = (
            cost_sign(better) * (_log(level) - _log(change.before)) for level in (change.after, now)
        )
        after = points[change.end].commit
        between = line[places[after.sha or ""] : places[before.commit.sha or ""]]
        shifts.append(
            Shift(
                change.kind,
                "regressed" if rise > 0 else "improved",
                change.ratio,
                before.commit,
                after,
                len(between),
                list(map(catalog.revision, between[:_SUSPECTS])),
                versions,
                stands=rise > 0 and left >= min(rise / 2, math.log(2)),
            )
        )
    standing = max((shift for shift in shifts if shift.stands), key=lambda shift: shift.size, default=None)
    faults = list(takewhile(lambda point: point.status != "ok", reversed(points)))[::-1]
    return Story(trend, shifts, standing or next(iter(shifts), None), _departure(values, trend), faults)


def _log(value: float) -> float:
    return math.log(max(value, LEAST_SAMPLE))


def _departure(values: Sequence[float | None], trend: Trend) -> float | None:
    if not values or (value := values[-1]) is None or (level := trend.levels[-1]) is None:
        return None
    ratio = max(value, LEAST_SAMPLE) / max(level, LEAST_SAMPLE)
    return ratio if abs(math.log(ratio)) > max(RULED_OUT, 4 * trend.noise) else None
