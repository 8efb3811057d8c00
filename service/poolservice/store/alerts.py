"""Every query for alerts."""

import math
import time
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self, get_args

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from poolservice.alert_format import Cause, Changed, ChosenState, Kind, State
from poolservice.errors import Conflict, NotFound
from poolservice.store import webhooks
from poolservice.store.alert_tables import IS_FAULT, alert_events, alert_progress, alert_scans, alerts
from poolservice.store.database import Database, rows_where_in
from poolservice.store.records import Project
from poolservice.store.schema import machines, projects, results
from poolservice.store.webhooks import News

_DECISIONS = ("accepted", "dismissed")


class Member(NamedTuple):
    """One series' part in an alert. Stored by position: add fields at the end, with a default."""

    series_id: int
    since: str
    sha: str
    verdict: Changed
    ratio: float | None
    before: float | None
    confirmed: bool = False
    cause: Cause = "commit"
    control_ratio: float | None = None
    fixed_by: str | None = None
    is_shown: bool = True
    kind: Kind = "step"
    is_reported: bool = False  # The nightly job or the API gave it, so it needs no support from the history.

    @property
    def is_fault(self) -> bool:
        return self.ratio is None

    @property
    def size(self) -> float:
        """The log ratio, without its sign."""
        return abs(math.log(self.ratio or 1))

    @property
    def rank(self) -> tuple[int, bool, float, int]:
        """Sorts the worst first."""
        return get_args(Changed).index(self.verdict), not self.confirmed, -self.size, self.series_id

    def on_top_of(self, known: Sequence["Member"]) -> Self:
        """Return the part of this change that remains when the known ones are taken out."""
        if not (self.ratio and known):
            return self
        size = max(self.size - sum(member.size for member in known), 0)
        return self._replace(ratio=math.exp(math.copysign(size, self.ratio - 1)))

    @property
    def is_worse(self) -> bool:
        return self.verdict != "improved"


class StoredEvent(NamedTuple):
    time: float
    state: ChosenState | None
    note: str | None
    author: str | None


class StoredAlert(NamedTuple):
    id: int  # Negative until it is stored.
    kind: Kind
    since: str
    sha: str
    is_shown: bool
    fixed_by: str | None
    created: float
    size: int
    events: list[StoredEvent]

    @property
    def chosen_state(self) -> ChosenState:
        return next((event.state for event in reversed(self.events) if event.state), "open")

    @property
    def is_touched(self) -> bool:
        return bool(self.events)

    @property
    def is_decided(self) -> bool:
        return self.chosen_state in _DECISIONS

    @property
    def state(self) -> State:
        return "fixed" if self.fixed_by and not self.is_decided else self.chosen_state

    @property
    def news(self) -> News | None:
        """What a webhook should last have heard of it."""
        return None if self.is_decided or not self.is_shown else "fixed" if self.fixed_by else "stands"

    def version(self, its_members: Sequence[Member]) -> str:
        """Return a text that changes whenever a decision would mean something else."""
        states = [event.state for event in self.events if event.state]
        cases = sorted(member[:5] for member in its_members if member.is_shown and member.is_worse)
        return blake2b(to_json([self.state, states, self.since, self.sha, cases]), digest_size=8).hexdigest()


class Scan(NamedTuple):
    machine_id: int
    digest: bytes
    too_little_data: int
    noisy: int
    subjects: bytes


class Progress(NamedTuple):
    stamp: int | None = None
    revision: int = 0


class Rewrite(NamedTuple):
    alert: StoredAlert
    members: list[Member]
    news: News | None  # Only if it has changed.


def progress(connection: sa.Connection, project: Project) -> Progress:
    query = sa.select(alert_progress.c.stamp, alert_progress.c.revision).filter_by(project_id=project.id)
    return Progress(*connection.execute(query).first() or ())


def projects_behind(connection: sa.Connection) -> dict[str, int]:
    """Return the stamp of each project whose alerts are out of date."""
    query = sa.select(projects.c.name, projects.c.stamp).outerjoin(alert_progress)
    rows = connection.execute(query.where(alert_progress.c.stamp.is_distinct_from(projects.c.stamp)))
    return {row.name: row.stamp for row in rows}


def scans(connection: sa.Connection, project: Project) -> dict[int, Scan]:
    query = sa.select(alert_scans).join(machines).where(machines.c.project_id == project.id)
    return {row.machine_id: Scan._make(row) for row in connection.execute(query)}


def side_roles(connection: sa.Connection, run_ids: Sequence[int]) -> Sequence[tuple[int, int, str]]:
    """Return the run, the series and the role of each result that is no subject."""
    query = sa.select(results.c.run_id, results.c.series_id, results.c.role).where(
        results.c.role != "subject"
    )
    return rows_where_in(connection, query, results.c.run_id, run_ids)


def faults(connection: sa.Connection, run_ids: Sequence[int]) -> dict[tuple[int, str], list[int]]:
    """Return the subject series that were wrong or failed, by run and status."""
    query = sa.select(*results.c["run_id", "status", "series_id"]).where(IS_FAULT)
    found = defaultdict(list)
    for run_id, status, series_id in rows_where_in(connection, query, results.c.run_id, run_ids):
        found[run_id, status].append(series_id)
    return found


def alerted_commits(connection: sa.Connection, project: Project) -> set[str]:
    return set(connection.scalars(sa.select(alerts.c.sha).filter_by(project_id=project.id)))


def stored_alerts(
    connection: sa.Connection, project: Project, alert_id: int | None = None
) -> list[StoredAlert]:
    """Return all of a project's alerts, oldest first, or else just that one."""
    where = [alerts.c.project_id == project.id]
    if alert_id is not None:
        where.append(alerts.c.id == alert_id if 0 < alert_id < 2**31 else sa.false())
    events = defaultdict(list)
    query = sa.select(alerts.c.id, *alert_events.c[StoredEvent._fields]).join_from(alert_events, alerts)
    for owner, *event in connection.execute(
        query.where(*where).order_by(alert_events.c.time, alert_events.c.id)
    ):
        events[owner].append(StoredEvent._make(event))
    rows = connection.execute(
        sa.select(*alerts.c[StoredAlert._fields[:-1]]).where(*where).order_by(alerts.c.id)
    )
    found = [StoredAlert._make((*row, events[row.id])) for row in rows]
    if alert_id is not None and not found:
        raise NotFound("alert", f"{alert_id} is no alert of this project")
    return found


def members(connection: sa.Connection, alert_id: int) -> list[Member]:
    packed = connection.execute(sa.select(alerts.c.members).filter_by(id=alert_id)).scalar_one()
    return [Member(*fields) for fields in from_json(zlib.decompress(packed))]


def _packed(found: Sequence[Member]) -> bytes:
    return zlib.compress(to_json(found), 1)


def lengthen_shas(connection: sa.Connection, project_id: int, longer: Mapping[str, str]) -> None:
    """Let alerts keep their states and notes when their commits get a longer name."""

    def renamed(record: Member | sa.Row[Any]) -> dict[str, Any]:
        shas = {field: getattr(record, field) for field in ("since", "sha", "fixed_by")}
        return {field: longer.get(sha, sha) for field, sha in shas.items()}

    _count_write(connection, project_id)
    query = sa.select(*alerts.c["id", "since", "sha", "fixed_by"]).filter_by(project_id=project_id)
    for alert in connection.execute(query).all():
        own = [member._replace(**renamed(member)) for member in members(connection, alert.id)]
        connection.execute(
            sa.update(alerts).filter_by(id=alert.id), renamed(alert) | {"members": _packed(own)}
        )


def add_event(
    database: Database,
    project: Project,
    alert_id: int,
    state: ChosenState | None,
    note: str | None,
    author: str | None,
    version: str | None,
) -> None:
    """Refuse a new state if the alert is no longer the `version` that its author saw."""
    with database.writing(f"alerts {project.id}") as connection:
        (alert,), own = stored_alerts(connection, project, alert_id), members(connection, alert_id)
        if alert.events and alert.events[-1][1:] == (state, note, author):
            return  # A request may be sent twice.
        if state and version not in (None, alert.version(own)):
            raise Conflict(
                "version", f"alert {alert_id} has changed since you read it; it is {alert.state} now"
            )
        if state in _DECISIONS:  # Nobody saw its hidden members. If they come back, they get another alert.
            seen = [member for member in own if member.is_shown]
            connection.execute(sa.update(alerts).filter_by(id=alert_id), {"members": _packed(seen)})
        values = {"alert_id": alert_id, "time": time.time(), "state": state, "note": note, "author": author}
        connection.execute(sa.insert(alert_events), values)
        _count_write(connection, project.id)


def _count_write(connection: sa.Connection, project_id: int) -> None:
    """A scan that is under way then starts again, and what is cached of alerts is dropped."""
    update = sa.update(alert_progress).values(revision=alert_progress.c.revision + 1)
    connection.execute(update.filter_by(project_id=project_id))


def save(
    database: Database,
    project: Project,
    revision: int,
    rewrites: Sequence[Rewrite],
    *,
    stamp: int | None,
    new_scans: Sequence[Scan],
) -> dict[int, int] | None:
    """Write what was worked out from `revision`, and return the new alerts' ids by their provisional ones.

    Return None, and write nothing, if another writer came first. That may be a person: what becomes of an
    alert depends on whether anyone has touched it.
    """
    packed = [_packed(rewrite.members) for rewrite in rewrites]
    with database.writing(f"alerts {project.id}") as connection:
        if progress(connection, project).revision != revision:
            return None
        connection.execute(sa.delete(alert_progress).filter_by(project_id=project.id))
        connection.execute(sa.insert(alert_progress).values((project.id, stamp, revision + 1)))
        for scan in new_scans:
            connection.execute(sa.delete(alert_scans).filter_by(machine_id=scan.machine_id))
            connection.execute(sa.insert(alert_scans), scan._asdict())

        new_ids = {}
        for rewrite, its_members in zip(rewrites, packed, strict=True):
            values = rewrite.alert._asdict() | {"project_id": project.id, "members": its_members}
            alert_id = rewrite.alert.id
            del values["id"], values["events"]
            if alert_id > 0:
                connection.execute(sa.update(alerts).filter_by(id=alert_id), values)
            else:
                alert_id = connection.execute(sa.insert(alerts).returning(alerts.c.id), values).scalar_one()
                new_ids[rewrite.alert.id] = alert_id
            if rewrite.news:
                webhooks.enqueue(connection, project.name, alert_id, rewrite.news)
    return new_ids
