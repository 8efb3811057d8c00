"""List alerts, read one, and change its state. What a branch's status needs is in `standing`."""

from collections import Counter
from collections.abc import Collection

from poolservice.alert_format import Alert, AlertedCase, AlertedCases, AlertList, State, StateChange
from poolservice.alerts.line import Line
from poolservice.alerts.refreshing import refresh, unscanned_machines
from poolservice.alerts.wording import Describer
from poolservice.catalog import catalog_of
from poolservice.store import Store
from poolservice.store import alerts as stored

CASES_PER_PAGE = 50_000


def list_alerts(
    store: Store,
    project: str,
    *,
    states: Collection[State] = (),
    commit: str | None = None,
    series_id: int | None = None,
    limit: int = 50,
    offset: int = 0,
    cases: int | None = None,
    wait: bool = True,
) -> AlertList:
    """`cases` keeps each alert's worst. Without `wait`, runs that the detector has not seen are left out."""
    if wait:
        refresh(store, project)
    with store.reader() as reader:
        describer = Describer(reader, catalog_of(reader, project))
        catalog, line = describer.catalog, describer.line
        shown = describer.shown_alerts()
        found = [alert for alert in shown if not states or alert.state in states]
        if commit:
            place = line.positions.get(catalog.resolve(commit, "commit"), -1)
            found = [alert for alert in found if place in line.causes(alert)]
        if series_id is not None:
            found = [a for a in found if any(m.series_id == series_id for m in describer.members(a))]
        page = found[offset : offset + limit]
        if sum(alert.size if cases is None else min(alert.size, cases) for alert in page) > CASES_PER_PAGE:
            cases = CASES_PER_PAGE // len(page)
        return AlertList(
            project=project,
            total=len(found),
            states=Counter(alert.state for alert in shown),
            series=describer.coverage,
            pending=bool(unscanned_machines(reader, catalog)),
            alerts=[describer.describe(alert, cases) for alert in page],
        )


def read_alert(
    store: Store, project: str, alert_id: int, *, cases: int | None = None, wait: bool = True
) -> Alert:
    if wait:
        refresh(store, project)
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        (alert,) = stored.stored_alerts(reader.connection, catalog.project, alert_id)
        return Describer(reader, catalog).describe(alert, cases)


def change_state(
    store: Store, project: str, alert_id: int, change: StateChange, *, author: str | None = None
) -> Alert:
    with store.reader() as reader:
        record = reader.project(project)
    stored.add_event(
        store.database, record, alert_id, change.state, change.note or None, author, change.version
    )
    return read_alert(store, project, alert_id, wait=False)


def alerted_cases(store: Store, project: str, base: str, head: str, *, wait: bool = True) -> AlertedCases:
    """Return the cases that have an alert for getting worse within `base..head`, in any state."""
    if wait:
        refresh(store, project)
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        line, series = Line(catalog), reader.series(catalog.project)
        first, last = (
            line.positions.get(catalog.resolve(*named), -1) for named in ((base, "base"), (head, "head"))
        )
        cases = []
        for alert in stored.stored_alerts(reader.connection, catalog.project):
            for member in stored.members(reader.connection, alert.id):
                causes = line.causes(member)
                is_within = max(causes.start, first + 1) < min(causes.stop, last + 1)
                if is_within and member.is_worse and (member.is_shown or member.is_reported):
                    one = series[member.series_id]
                    machine = catalog.machines[one.machine_id]
                    case = AlertedCase(
                        **one._asdict(),
                        machine=machine.name,
                        device=machine.device,
                        alert_id=alert.id,
                        state=alert.state,
                        verdict=member.verdict,
                        ratio=member.ratio,
                        confirmed=member.confirmed,
                    )
                    cases.append(case)
        return AlertedCases(cases=cases)
