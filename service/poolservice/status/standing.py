"""The bad news on one machine's track that no later evidence about the same case has cleared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from poolservice.analysis.judgement import HISTORY_COMMITS
from poolservice.catalog import Catalog
from poolservice.compare.machine_report import BadCase, BadNews, bad_news_of
from poolservice.compare.phrases import counted
from poolservice.compare.plan import plan_machine
from poolservice.comparison import Outcome
from poolservice.status.gaps import Gap, gaps_on
from poolservice.status.levels import LEAST_MARGIN, Levels
from poolservice.status.track import Measured, Stop, measured_at
from poolservice.store.reader import Reader
from poolservice.store.records import Series, StoredMachine


class Uncleared(NamedTuple):
    series_id: int
    case: BadCase
    since: str
    last: str  # The last commit at which a wrong or failed case was found so.


class Evidence(NamedTuple):
    """What the runs say, before any person's decision."""

    uncleared: list[Uncleared]  # Faults first, and then regressions, the oldest first.
    gaps: Sequence[Gap] = ()
    archived_faults: int = 0  # At the latest commit.
    latest: str | None = None  # The rest is of this commit.
    outcome: Outcome | None = None
    headline: str | None = None
    doubts: Sequence[str] = ()


def evidence_on(
    reader: Reader, catalog: Catalog, machine: StoredMachine, stops: Sequence[Stop], series: Sequence[Series]
) -> Evidence:
    """`series` are the machine's own, without archived ones."""

    def news_at(place: int) -> BadNews:
        return bad_news_of(reader, catalog, plan_machine(catalog, machine, stops[place].sha))

    track = measured_at(reader, catalog, stops)
    levels = Levels(track, [one.id for one in series if one.better == "higher"])
    own = [place for place, stop in enumerate(stops) if stop.is_measured]
    # Judging is slow, so it is left out where the values alone show that no regression stands.
    suspects = levels.places_that_rose() | {place for place in own if track[place].hides_times}
    news = {place: news_at(place) for place in own if place in suspects or not stops[place].follows_the_last}
    active = {one.id for one in series}
    uncleared = [
        u for u in (*_faults(stops, track), *_regressions(stops, levels, news)) if u.series_id in active
    ]
    if not own:
        return Evidence(uncleared)
    latest = news_at(own[-1])
    recent = [track[place] for place in own[-1 - HISTORY_COMMITS :]]
    return Evidence(
        uncleared,
        [gap for gap in gaps_on(catalog, stops, track, levels, news) if gap.series_id in active],
        len(track[own[-1]].faults.keys() - active),
        stops[own[-1]].sha,
        latest.outcome,
        latest.headline,
        latest.doubts or _too_narrow(recent, series),
    )


def _faults(stops: Sequence[Stop], track: Sequence[Measured]) -> list[Uncleared]:
    """A failure clears no wrong answer, so a case may have both, and each needs its own decision."""
    found: dict[int, dict[str, Uncleared]] = defaultdict(dict)  # By series id and verdict.
    for stop, measured in zip(stops, track, strict=True):
        for series_id in (
            np.intersect1d(measured.working, list(found), assume_unique=True).tolist() if found else ()
        ):
            del found[series_id]
        for series_id, status in measured.faults.items():
            earlier = found[series_id].get(status)
            since = earlier.since if earlier else stop.sha
            found[series_id][status] = Uncleared(series_id, BadCase(status), since, stop.sha)
    return [news for by_verdict in found.values() for news in by_verdict.values()]


def _regressions(stops: Sequence[Stop], levels: Levels, news: Mapping[int, BadNews]) -> Iterator[Uncleared]:
    places: dict[str | None, int] = {stop.sha: place for place, stop in enumerate(stops)}
    for place, found in news.items():
        if not found.regressions:
            continue
        ids = np.array([series_id for series_id, _ in found.regressions], np.int64)
        cases = [case for _, case in found.regressions]
        old = levels.old_level(ids, np.array([places.get(case.base_sha, -1) for case in cases]))
        # A base that was measured only in pairs has no level of its own.
        old = np.where(np.isnan(old), levels.value_at(ids, place) - [c.change for c in cases], old)
        excesses = (levels.lowest_after(ids, place) - old).tolist()
        later = [(stops[at].sha, other) for at, other in news.items() if at > place and other.paired_changes]
        for (series_id, case), excess in zip(found.regressions, excesses, strict=True):
            margin, sha = max(LEAST_MARGIN, case.threshold / 2), stops[place].sha
            if not (excess < margin or _is_back_in_pairs(series_id, case, sha, margin, later)):
                yield Uncleared(series_id, case, sha, sha)


def _is_back_in_pairs(
    series_id: int, case: BadCase, sha: str, margin: float, later: Sequence[tuple[str, BadNews]]
) -> bool:
    """Follow pairs from the two commits of a regression. One with any other base says nothing about it."""
    excesses = {case.base_sha: 0.0, sha: case.change}
    for head, news in later:
        for base, changes in news.paired_changes.items():
            if base in excesses and series_id in changes:
                excesses[head] = excesses[base] + changes[series_id]
                if excesses[head] < margin:
                    return True
    return False


def _too_narrow(recent: Sequence[Measured], series: Sequence[Series]) -> list[str]:
    """A run of a few cases has nothing missing if it is a pair, or if its baseline was as narrow."""
    cases = {one.id: one.case_digest for one in series}
    *earlier, count = (
        len({cases[i] for i in (*measured.working.tolist(), *measured.faults) if i in cases})
        for measured in recent
    )
    usual = median_high(earlier or [0])
    return (
        [f"only {count:,} of the usual {counted(usual, 'case')} were measured"] if 2 * count < usual else []
    )
