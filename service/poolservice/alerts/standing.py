"""What a branch's status needs to know of alerts: which still stand, and what people's decisions cover.

Alerts watch only the default branch. Nothing here runs the detector or waits for it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolservice.alert_format import State
from poolservice.alerts.refreshing import unscanned_machines
from poolservice.alerts.wording import Describer
from poolservice.analysis.levels import SAME_SIZE
from poolservice.catalog import Catalog
from poolservice.store import alerts as stored
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader


class OpenAlert(NamedTuple):
    """One machine's part in an alert that is neither fixed, accepted nor dismissed."""

    id: int
    state: State  # "open" or "acknowledged".
    headline: str
    since: str  # The last good commit.
    sha: str  # The first bad one.
    cases: Sequence[Member]  # Those that are worse, and not fixed.


@dataclass(frozen=True)
class Standing:
    revision: int  # Changes with every scan and decision. With the project's stamp it can key a cache.
    unscanned: frozenset[int]  # The ids of the machines whose newest runs the alerts do not reflect yet.
    open_alerts: Mapping[int, Sequence[OpenAlert]]  # By machine id, the newest commit first.
    _decided: Mapping[int, Sequence[Member]]  # By series id.
    _positions: Mapping[str, int]

    def covers(
        self, series_id: int, verdict: str, head: str, base: str | None = None, ratio: float | None = None
    ) -> bool:
        """Whether someone accepted or dismissed this bad news.

        A wrong or failed case needs only its `head`. A regressed one also needs its `base` and its `ratio`.
        """
        place = self._positions.get
        if (last := place(head)) is None:
            return False
        decided = [
            (place(member.since, -1), place(member.sha, math.inf), member.ratio or 1)
            for member in self._decided.get(series_id, ())
            if member.verdict == verdict and place(member.fixed_by or "", math.inf) > last
        ]
        if verdict != "regressed":
            return any(good <= last for good, _, _ in decided)
        if (first := place(base or "")) is None:
            return False
        sizes = [
            abs(math.log(seen))
            for good, bad, seen in decided
            if first <= good < bad <= last or good <= first < last <= bad
        ]
        return bool(sizes) and abs(math.log(ratio or 1)) <= sum(sizes) + SAME_SIZE


def standing(reader: Reader, catalog: Catalog) -> Standing:
    """Return the alerts as they are stored. Until the next write, this costs one small query."""
    project = catalog.project
    revision = stored.progress(reader.connection, project).revision
    kept: tuple[int, Standing] | None = reader.kept(project).get("standing")
    if not kept or (kept[0], kept[1].revision) != (project.stamp, revision):
        kept = project.stamp, _read(reader, catalog, revision)
        reader.kept(project)["standing"] = kept
    return kept[1]


def _read(reader: Reader, catalog: Catalog, revision: int) -> Standing:
    describer, series = Describer(reader, catalog), reader.series(catalog.project)
    open_alerts, decided = defaultdict(list), defaultdict(list)
    for alert in describer.shown_alerts():
        if alert.is_decided:
            for member in describer.members(alert):
                decided[member.series_id].append(member)
        elif not alert.fixed_by:
            by_machine: dict[int, list[Member]] = defaultdict(list)
            for member in describer.members(alert):
                if member.is_worse and not member.fixed_by:
                    by_machine[series[member.series_id].machine_id].append(member)
            headline = describer.describe(alert, 0).headline
            for machine_id, cases in by_machine.items():
                found = OpenAlert(alert.id, alert.state, headline, alert.since, alert.sha, cases)
                open_alerts[machine_id].append(found)
    unscanned = unscanned_machines(reader, catalog)
    return Standing(revision, unscanned, dict(open_alerts), dict(decided), describer.line.positions)
