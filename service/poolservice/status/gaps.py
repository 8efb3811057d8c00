"""Stretches of a track in which a case's slowdown was neither shown nor ruled out.

A commit can be clean against a baseline that is slow already, so these outlast the commit that they end at.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolservice.analysis.judgement import HISTORY_COMMITS, NEVER_HIDDEN, RULED_OUT
from poolservice.catalog import Catalog
from poolservice.compare.machine_report import BadNews
from poolservice.compare.phrases import counted
from poolservice.status.levels import Ints, Levels
from poolservice.status.track import Measured, Stop


class Gap(NamedTuple):
    series_id: int
    base: str
    head: str
    change: float | None = None  # The log of the ratio of costs, if both commits have a value.


class _Span(NamedTuple):
    """The cases that pairs settled between two places of the track."""

    base: int
    head: int
    series: Ints


def gaps_on(
    catalog: Catalog,
    stops: Sequence[Stop],
    track: Sequence[Measured],
    levels: Levels,
    news: Mapping[int, BadNews],
) -> list[Gap]:
    """Return the newest first."""
    spans = list(_spans(catalog, stops, news))
    found = list(_unproven_rises(stops, levels, news, spans))
    if any(run.side == "head" for stop in stops for run in stop.runs):
        found += _uncompared(stops, track, levels, spans)
    return found


def describe(gaps: Sequence[Gap]) -> list[str]:
    """Return a clause for a headline, which says how to settle the first stretch."""
    if not gaps:
        return []
    ((base, head), count), *others = Counter((gap.base[:7], gap.head[:7]) for gap in gaps).items()
    cases = counted(count, "case")
    if gaps[0].change is None:
        said = f"a slowdown from {base} to {head} is not ruled out in {cases}"
    else:
        said = f"{cases} {'has' if count == 1 else 'have'} looked slower since {head}, without proof"
    more = f" (and {counted(len(others), 'more such range')})" if others else ""
    return [f"{said}{more}; run `poolbench compare {base} {head}`"]


def _spans(catalog: Catalog, stops: Sequence[Stop], news: Mapping[int, BadNews]) -> Iterator[_Span]:
    places: dict[str | None, int] = {stop.sha: place for place, stop in enumerate(stops)}
    for head, found in news.items():
        for base, series in found.settled.items():
            # Any other base lies before the track, or on a branch that was merged and so says nothing.
            if base in places or (base or "") in catalog.graph.first_parents(stops[0].sha):
                yield _Span(places.get(base, 0), head, np.array(series, np.int64))


def _unproven_rises(
    stops: Sequence[Stop], levels: Levels, news: Mapping[int, BadNews], spans: Sequence[_Span]
) -> Iterator[Gap]:
    """Unpaired values that rose and stayed. Once many follow, the detector of alerts is the better judge."""
    unpaired = [place for place, stop in enumerate(stops) if any(run.side == "single" for run in stop.runs)]
    for place in reversed([place for place in unpaired[-HISTORY_COMMITS:] if place in news]):
        if not stops[place].is_on_mainline:
            continue  # All commits of another branch are compared with its merge-base.
        ids = np.array(news[place].unproven, np.int64)
        before = levels.place_before(ids, place)
        old = levels.old_level(ids, before)
        change = levels.value_at(ids, place) - old
        is_open = change >= math.log1p(NEVER_HIDDEN)
        is_open &= levels.lowest_after(ids, place) - old >= math.log1p(RULED_OUT)
        for span in spans:
            if span.head >= place and is_open.any():
                is_open &= ~(np.isin(ids, span.series) & (span.base <= before))
        for row in np.flatnonzero(is_open):
            yield Gap(int(ids[row]), stops[before[row]].sha, stops[place].sha, float(change[row]))


def _uncompared(
    stops: Sequence[Stop], track: Sequence[Measured], levels: Levels, spans: Sequence[_Span]
) -> Iterator[Gap]:
    """Walk back from each case's last measurement for as long as its comparisons touch or overlap."""
    ids = np.unique(np.concatenate([at.working for at in track])).astype(np.int64)
    first_value = levels.first_place(ids)
    reach = np.full(len(ids), len(stops))  # How far back each case is accounted for.
    pending = sorted(spans, key=lambda span: span.head)
    for place, at in reversed(list(enumerate(track))):
        rows = ids.searchsorted(at.working)
        for row in rows[(place < reach[rows]) & (reach[rows] < len(stops))]:
            # Another branch is compared with where it forked, and need not wait for the default branch.
            if stops[-1].is_on_mainline or not stops[reach[row]].is_on_mainline:
                yield Gap(int(ids[row]), stops[place].sha, stops[reach[row]].sha)
        reach[rows] = np.minimum(reach[rows], place)
        rows = rows[np.isin(at.working, at.timed)]
        reach[rows] = np.minimum(reach[rows], first_value[rows])
        while pending and pending[-1].head == place:
            span = pending.pop()
            rows = np.flatnonzero(np.isin(ids, span.series) & (reach <= place))
            reach[rows] = np.minimum(reach[rows], span.base)
