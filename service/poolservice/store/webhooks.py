"""Webhooks, and the queue of messages that each is owed."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

import sqlalchemy as sa

from poolservice.errors import Conflict, NotFound
from poolservice.store.alert_tables import alerts, deliveries, webhooks
from poolservice.store.database import Database
from poolservice.store.schema import projects

Form = Literal["json", "slack"]
Status = Literal["waiting", "sent", "failed", "skipped"]
News = Literal["stands", "fixed"]
Event = Literal["alert", "fixed", "returned"]
_LOCK = "webhooks"


@dataclass(frozen=True)
class Webhook:
    id: int
    url: str = field(repr=False)  # Whoever has it can post.
    form: Form
    project: str | None
    dashboard: str | None
    due: float
    last_error: str | None


@dataclass(frozen=True)
class Delivery:
    webhook: Webhook
    project: str
    alert_id: int
    number: int
    event: Event
    attempt: int  # The first is 1.


def add(database: Database, url: str, form: Form, project: str | None, dashboard: str | None) -> int:
    with database.writing(_LOCK) as connection:
        for other in connection.execute(sa.select(webhooks.c.id, webhooks.c.project).filter_by(url=url)):
            if None in (project, other.project) or project == other.project:
                raise Conflict("webhook", f"webhook {other.id} has this address; remove it first")
        values = {"url": url, "form": form, "project": project, "dashboard": dashboard, "due": 0}
        return int(connection.execute(sa.insert(webhooks).returning(webhooks.c.id), values).scalar_one())


def remove(database: Database, webhook_id: int) -> None:
    with database.writing(_LOCK) as connection:
        connection.execute(sa.delete(webhooks).filter_by(id=find(connection, webhook_id).id))


def find(connection: sa.Connection, webhook_id: int) -> Webhook:
    if found := next((webhook for webhook in every(connection) if webhook.id == webhook_id), None):
        return found
    raise NotFound("webhook", f"there is no webhook {webhook_id}")


def every(connection: sa.Connection) -> list[Webhook]:
    return [Webhook(*row) for row in connection.execute(sa.select(webhooks).order_by(webhooks.c.id))]


def tallies(connection: sa.Connection) -> dict[int, Counter[Status]]:
    keys = deliveries.c.webhook_id, deliveries.c.status
    found: dict[int, Counter[Status]] = defaultdict(Counter)
    for webhook_id, status, count in connection.execute(sa.select(*keys, sa.func.count()).group_by(*keys)):
        found[webhook_id][status] = count
    return found


def enqueue(connection: sa.Connection, project: str, alert_id: int, news: News) -> None:
    """Call this in the transaction that changes the alert. That is what makes it fire once."""
    watching = sa.or_(webhooks.c.project.is_(None), webhooks.c.project == project)
    for webhook_id in connection.scalars(sa.select(webhooks.c.id).where(watching)).all():
        own = {"webhook_id": webhook_id, "alert_id": alert_id}
        earlier = connection.execute(
            sa.select(deliveries).filter_by(**own).order_by(deliveries.c.number)
        ).all()
        last = next((row.event for row in reversed(earlier) if row.status != "skipped"), None)
        if news == "stands" or last in ("alert", "returned"):
            event: Event = "fixed" if news == "fixed" else "returned" if last else "alert"
            message = {"number": len(earlier), "event": event, "status": "waiting", "attempts": 0}
            connection.execute(sa.insert(deliveries), own | message)


def next_due(database: Database) -> float | None:
    """Return when the next delivery may go out, or None if none is waiting."""
    query = sa.select(sa.func.min(webhooks.c.due)).join(deliveries).where(deliveries.c.status == "waiting")
    with database.reading() as connection:
        due: float | None = connection.scalar(query)
    return due


def claim(database: Database, lease_s: float) -> Delivery | None:
    """Take a delivery that is due. Its webhook is the caller's until `finish`, or until the lease ends."""
    other = deliveries.alias()
    overtakes = sa.exists().where(
        other.c.webhook_id == deliveries.c.webhook_id,
        other.c.alert_id == deliveries.c.alert_id,
        other.c.number < deliveries.c.number,
        other.c.status == "waiting",
    )
    query = (
        sa.select(
            webhooks, projects.c.name, *deliveries.c["alert_id", "number", "event"], deliveries.c.attempts + 1
        )
        .select_from(deliveries.join(webhooks).join(alerts).join(projects))
        .where(deliveries.c.status == "waiting", webhooks.c.due <= time.time(), ~overtakes)
        .order_by(webhooks.c.due, deliveries.c.attempts, deliveries.c.alert_id)
    )
    with database.writing(_LOCK) as connection:
        if not (row := connection.execute(query.limit(1)).first()):
            return None
        delivery = Delivery(Webhook(*row[:-5]), *row[-5:])
        connection.execute(sa.update(webhooks).filter_by(id=row.id).values(due=time.time() + lease_s))
        connection.execute(_update(delivery).values(attempts=delivery.attempt))
    return delivery


def finish(database: Database, delivery: Delivery, status: Status, rest_s: float, error: str | None) -> None:
    with database.writing(_LOCK) as connection:
        update = sa.update(webhooks).filter_by(id=delivery.webhook.id)
        connection.execute(update.values(due=time.time() + rest_s, last_error=error))
        connection.execute(_update(delivery).values(status=status))


def _update(delivery: Delivery) -> sa.Update:
    return sa.update(deliveries).filter_by(
        webhook_id=delivery.webhook.id, alert_id=delivery.alert_id, number=delivery.number
    )
