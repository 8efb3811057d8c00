"""Webhooks, and the queue of alerts that each is owed."""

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


def enqueue(connection: sa.Connection, project: str, alert_id: int) -> None:
    """Call this in the transaction that creates the alert. That is what makes it fire once."""
    rows = sa.select(webhooks.c.id, sa.literal(alert_id), sa.literal("waiting"), sa.literal(0))
    rows = rows.where(sa.or_(webhooks.c.project.is_(None), webhooks.c.project == project))
    connection.execute(sa.insert(deliveries).from_select(deliveries.c.keys(), rows))


def next_due(database: Database) -> float | None:
    """Return when the next delivery may go out, or None if none is waiting."""
    query = sa.select(sa.func.min(webhooks.c.due)).join(deliveries).where(deliveries.c.status == "waiting")
    with database.reading() as connection:
        due: float | None = connection.scalar(query)
    return due


def claim(database: Database, lease_s: float) -> Delivery | None:
    """Take a delivery that is due. Its webhook is the caller's until `finish`, or until the lease ends."""
    query = (
        sa.select(webhooks, projects.c.name, deliveries.c.alert_id, deliveries.c.attempts + 1)
        .select_from(deliveries.join(webhooks).join(alerts).join(projects))
        .where(deliveries.c.status == "waiting", webhooks.c.due <= time.time())
        .order_by(webhooks.c.due, deliveries.c.attempts, deliveries.c.alert_id)
    )
    with database.writing(_LOCK) as connection:
        if not (row := connection.execute(query.limit(1)).first()):
            return None
        delivery = Delivery(Webhook(*row[:-3]), *row[-3:])
        connection.execute(sa.update(webhooks).filter_by(id=row.id).values(due=time.time() + lease_s))
        connection.execute(_update(delivery).values(attempts=delivery.attempt))
    return delivery


def finish(database: Database, delivery: Delivery, status: Status, rest_s: float, error: str | None) -> None:
    with database.writing(_LOCK) as connection:
        update = sa.update(webhooks).filter_by(id=delivery.webhook.id)
        connection.execute(update.values(due=time.time() + rest_s, last_error=error))
        connection.execute(_update(delivery).values(status=status))


def _update(delivery: Delivery) -> sa.Update:
    return sa.update(deliveries).filter_by(webhook_id=delivery.webhook.id, alert_id=delivery.alert_id)
