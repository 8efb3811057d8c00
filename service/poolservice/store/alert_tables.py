"""The tables for alerts and webhooks. Every change here needs a revision in migrations/."""

import sqlalchemy as sa

from poolservice.store.schema import metadata, results

# Few results are faults, so a scan finds them without reading the rest.
# SQLite uses the index only if a query has these very words, and needs no other column.
IS_FAULT = sa.text("status <> 'ok' AND role = 'subject'")
sa.Index(
    "ix_results_faults",
    *results.c["run_id", "status", "role"],
    sqlite_where=IS_FAULT,
    postgresql_where=IS_FAULT,
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("since", sa.Text, nullable=False),  # The last good commit.
    sa.Column("sha", sa.Text, nullable=False),
    # An alert that lost its grounds is hidden, not deleted: if they return, so do its id and its notes.
    sa.Column("is_shown", sa.Boolean, nullable=False),
    sa.Column("fixed_by", sa.Text),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),  # The members that are shown.
    # Compressed JSON. A new driver can move every series, and so many rows would hold up uploads.
    sa.Column("members", sa.LargeBinary, nullable=False),
)

# What people did. The detector never changes a row here.
alert_events = sa.Table(
    "alert_events",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("alert_id", sa.ForeignKey("alerts.id"), nullable=False, index=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("state", sa.Text),
    sa.Column("note", sa.Text),
    sa.Column("author", sa.Text),
)

alert_progress = sa.Table(
    "alert_progress",
    metadata,
    sa.Column("project_id", sa.ForeignKey("projects.id"), primary_key=True, autoincrement=False),
    sa.Column("stamp", sa.BigInteger),  # The state of the project that its alerts describe.
    sa.Column("revision", sa.BigInteger, nullable=False),  # Counts the writes, so none overwrites another.
)

# The detector's last look at each machine.
alert_scans = sa.Table(
    "alert_scans",
    metadata,
    sa.Column("machine_id", sa.ForeignKey("machines.id"), primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary, nullable=False),  # Of all that it read.
    sa.Column("too_little_data", sa.Integer, nullable=False),
    sa.Column("noisy", sa.Integer, nullable=False),
    sa.Column("subjects", sa.LargeBinary, nullable=False),  # Series ids, 4 bytes each.
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("form", sa.Text, nullable=False),
    sa.Column("project", sa.Text),  # By name: the project may not have a run yet.
    sa.Column("dashboard", sa.Text),
    # Nothing is sent before this: another sender has its turn, or the receiver needs a rest.
    sa.Column("due", sa.Double, nullable=False),
    sa.Column("last_error", sa.Text),
    sqlite_autoincrement=True,
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("webhook_id", sa.ForeignKey("webhooks.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("alert_id", sa.ForeignKey("alerts.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),  # An alert's messages go out in this order.
    sa.Column("event", sa.Text, nullable=False),  # "alert", "fixed" or "returned".
    sa.Column("status", sa.Text, nullable=False, index=True),  # "waiting", "sent", "failed" or "skipped".
    sa.Column("attempts", sa.Integer, nullable=False),
)
