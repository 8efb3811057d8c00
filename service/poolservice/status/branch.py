"""A branch's status: each machine's uncleared bad news, less what people decided, plus its open alerts."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from threading import Lock
from typing import Any, cast, get_args

from poolservice.alert_format import Worse
from poolservice.alerts.standing import Standing, standing
from poolservice.catalog import Catalog, catalog_of
from poolservice.compare.cases import cost_sign
from poolservice.compare.machine_report import BadCase
from poolservice.compare.phrases import counted
from poolservice.status.gaps import Gap, describe
from poolservice.status.pulse import Pulse, pulses
from poolservice.status.standing import Evidence, Uncleared, evidence_on
from poolservice.status.track import tracks_of
from poolservice.status_format import BranchState, BranchStatus, MachineStatus, StandingAlert, StandingCase
from poolservice.store import Store
from poolservice.store.alerts import Member
from poolservice.store.reader import Reader
from poolservice.store.records import Series

STATES: tuple[BranchState, ...] = get_args(BranchState)
_VERDICTS: tuple[Worse, ...] = get_args(Worse)
_CASES_SHOWN = 100
_CASES_KEPT = 100_000

# Python computes one at a time anyway. Taking turns bounds the memory, and computes each once.
_computing = Lock()


def branch_status(store: Store, project: str, branch: str | None = None) -> BranchStatus:
    """Return the status of a branch, by default the project's own. It waits for no scan for alerts."""
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        branch, alerts = branch or catalog.default_branch, standing(reader, catalog)
        kept, key = reader.remembered("status", catalog.project, _CASES_KEPT), _key(catalog, branch, alerts)
        if (judged := kept.get(key)) is None:
            with _computing:
                judged = kept.get(key) or _judge(reader, catalog, branch, alerts)
                kept.put(key, judged, _CASES_SHOWN * (1 + len(judged)))
        return _status(reader, catalog, branch, judged)


def known_status(reader: Reader, catalog: Catalog) -> BranchStatus | None:
    """Return the default branch's status if it has been worked out since the project last changed."""
    key = _key(catalog, catalog.default_branch, standing(reader, catalog))
    judged = reader.remembered("status", catalog.project, _CASES_KEPT).get(key)
    return None if judged is None else _status(reader, catalog, catalog.default_branch, judged)


def _key(catalog: Catalog, branch: str, alerts: Standing) -> Hashable:
    return catalog.project.stamp, branch, alerts.revision


def _judge(reader: Reader, catalog: Catalog, branch: str, alerts: Standing) -> dict[int, dict[str, Any]]:
    """Return, by machine, the fields of its status that time alone does not change."""
    series = defaultdict(list)
    for one in reader.series(catalog.project).find(without=catalog.archived):
        series[one.machine_id].append(one)
    tracks = tracks_of(catalog, catalog.branch_line(branch))
    kept = reader.remembered("evidence", catalog.project, _CASES_KEPT)
    judged = {}
    for machine in catalog.machines.values():
        evidence = Evidence([])
        if (stops := tuple(tracks.get(machine.id, ()))) and series[machine.id]:
            evidence = kept.get(stops) or evidence_on(reader, catalog, machine, stops, series[machine.id])
            kept.put(stops, evidence, len(stops) + len(evidence.uncleared) + len(evidence.gaps))
        is_watched = branch == catalog.default_branch and bool(stops)
        judged[machine.id] = _machine_fields(
            reader, catalog, evidence, alerts, machine.id if is_watched else None
        )
    return judged


def _machine_fields(
    reader: Reader, catalog: Catalog, evidence: Evidence, alerts: Standing, watched_id: int | None
) -> dict[str, Any]:
    index = reader.series(catalog.project)
    open_alerts = alerts.open_alerts.get(watched_id or 0, ())
    found = [news for news in evidence.uncleared if not _is_covered(news, index[news.series_id], alerts)]
    found += [_alerted(member) for alert in reversed(open_alerts) for member in alert.cases]
    first: dict[int, Uncleared] = {}
    for news in sorted(found, key=lambda news: _VERDICTS.index(news.case.verdict)):
        first.setdefault(news.series_id, news)
    worst = sorted(first.values(), key=lambda news: (_VERDICTS.index(news.case.verdict), -news.case.change))
    summary = _in_order(Counter(news.case.verdict for news in worst))
    faults = {news.series_id for news in evidence.uncleared if news.case.verdict != "regressed"}
    is_pending = watched_id in alerts.unscanned
    gaps = [gap for gap in evidence.gaps if not _is_accepted(gap, index[gap.series_id], alerts)]
    doubts = [*(evidence.doubts or describe(gaps)), *["it is still looking for changes"] * is_pending]
    return {
        "state": _state(summary, doubts, evidence.latest),
        "commit": catalog.revision(evidence.latest) if evidence.latest else None,
        "outcome": evidence.outcome,
        "headline": evidence.headline,
        "summary": summary,
        "cases": [_case(catalog, news, index[news.series_id]) for news in worst[:_CASES_SHOWN]],
        "waived": evidence.archived_faults + len(faults - first.keys()),
        "doubts": doubts,
        "alerts": [StandingAlert(id=a.id, state=a.state, headline=a.headline) for a in open_alerts],
        "alerts_pending": is_pending,
    }


def _is_covered(news: Uncleared, series: Series, alerts: Standing) -> bool:
    return alerts.covers(series.id, news.case.verdict, news.last, news.case.base_sha, _ratio(news, series))


def _is_accepted(gap: Gap, series: Series, alerts: Standing) -> bool:
    if gap.change is None:
        return False
    return alerts.covers(series.id, "regressed", gap.head, gap.base, math.exp(gap.change))


def _alerted(member: Member) -> Uncleared:
    case = BadCase(cast(Worse, member.verdict), None if member.is_fault else member.since, member.size)
    return Uncleared(member.series_id, case, member.sha, member.sha)


def _ratio(news: Uncleared, series: Series) -> float | None:
    return math.exp(cost_sign(series.better) * news.case.change) if news.case.base_sha else None


def _case(catalog: Catalog, news: Uncleared, series: Series) -> StandingCase:
    return StandingCase(
        series_id=series.id,
        name=series.name,
        impl=series.impl,
        params=series.params,
        verdict=news.case.verdict,
        since=catalog.revision(news.since),
        base=catalog.revision(news.case.base_sha) if news.case.base_sha else None,
        ratio=_ratio(news, series),
    )


def _in_order(counts: Mapping[Any, int]) -> dict[Worse, int]:
    return {verdict: counts[verdict] for verdict in _VERDICTS if verdict in counts}


def _state(summary: Mapping[Worse, int], doubts: Sequence[str], latest: str | None) -> BranchState:
    if summary:
        return "regressed" if summary.keys() == {"regressed"} else "broken"
    if latest is None:
        return "unmeasured"
    return "undecided" if doubts else "clean"


def _status(
    reader: Reader, catalog: Catalog, branch: str, judged: Mapping[int, dict[str, Any]]
) -> BranchStatus:
    machines = [_machine(pulse, judged[pulse.machine.id]) for pulse in pulses(reader, catalog, time.time())]
    machines.sort(
        key=lambda machine: (not machine.silent and not machine.summary, STATES.index(machine.state))
    )
    summary = _in_order(sum((Counter(machine.summary) for machine in machines), Counter()))
    alert_ids = {alert.id for machine in machines for alert in machine.alerts}
    state = min((machine.state for machine in machines), key=STATES.index, default=STATES[-1])
    return BranchStatus(
        project=catalog.project.name,
        branch=branch,
        state=state,
        headline=_headline(branch, state, summary, machines),
        summary=summary,
        open_alerts=len(alert_ids) if alert_ids or not any(m.alerts_pending for m in machines) else None,
        machines=machines,
    )


def _machine(pulse: Pulse, fields: Mapping[str, Any]) -> MachineStatus:
    return MachineStatus(
        name=pulse.machine.name,
        device=pulse.machine.device,
        last_reported=pulse.last,
        usual_gap_s=pulse.usual_gap_s,
        silent=pulse.is_silent,
        archived=pulse.is_retired,
        **fields,
    )


def _headline(
    branch: str, state: BranchState, summary: Mapping[Worse, int], machines: Sequence[MachineStatus]
) -> str:
    if state == "unmeasured":
        return f"No commit of {branch} has been measured."
    if summary:
        (verdict, count), *others = summary.items()
        counts = [
            f"{counted(count, 'case')} {verdict}",
            *(f"{count:,} {verdict}" for verdict, count in others),
        ]
        return f"{', '.join(counts)} on {_names([machine for machine in machines if machine.summary])}."
    if state == "undecided":
        first = next(machine for machine in machines if machine.state == state)
        return f"Undecided on {first.name}: {'; '.join(first.doubts)}."
    clean = f"No regression found on {_names([machine for machine in machines if machine.commit])}"
    if waived := sum(machine.waived for machine in machines):
        return f"{clean}, apart from {counted(waived, 'wrong or failed case')} that someone waived."
    return f"{clean}."


def _names(machines: Sequence[MachineStatus]) -> str:
    return machines[0].name if len(machines) == 1 else counted(len(machines), "machine")
