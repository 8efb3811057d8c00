"""Add alerts, their notes, and webhooks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _owner(name: str, target: str, ondelete: str | None = None) -> sa.Column[int]:
    return sa.Column(
        name, sa.Integer, sa.ForeignKey(target, ondelete=ondelete), primary_key=True, autoincrement=False
    )


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("project_id", sa.Integer, sa.ForeignKey("projects.id"), nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("since", sa.Text, nullable=False),
        sa.Column("sha", sa.Text, nullable=False),
        sa.Column("is_shown", sa.Boolean, nullable=False),
        sa.Column("fixed_by", sa.Text),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("members", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "alert_events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("alert_id", sa.Integer, sa.ForeignKey("alerts.id"), nullable=False, index=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("state", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("author", sa.Text),
    )
    op.create_table(
        "alert_progress",
        _owner("project_id", "projects.id"),
        sa.Column("stamp", sa.BigInteger),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "alert_scans",
        _owner("machine_id", "machines.id"),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("commits", sa.Integer, nullable=False),
        sa.Column("too_little_data", sa.Integer, nullable=False),
        sa.Column("noisy", sa.Integer, nullable=False),
        sa.Column("subjects", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("form", sa.Text, nullable=False),
        sa.Column("project", sa.Text),
        sa.Column("dashboard", sa.Text),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("last_error", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        _owner("webhook_id", "webhooks.id", ondelete="CASCADE"),
        _owner("alert_id", "alerts.id"),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
