"""Let a webhook get several messages about one alert, and let wrong and failed cases alert."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    is_fault = sa.text("status <> 'ok' AND role = 'subject'")
    op.create_index(
        "ix_results_faults",
        "results",
        ["run_id", "status", "role"],
        sqlite_where=is_fault,
        postgresql_where=is_fault,
    )
    op.drop_column("alert_scans", "commits")
    op.execute("UPDATE alert_progress SET stamp = NULL")  # The next scan finds the faults.
    _number_deliveries()
    _extend_members()


def _number_deliveries() -> None:
    """SQLite cannot change a primary key, so the table is made anew."""
    old = (
        op.get_bind().execute(sa.text("SELECT webhook_id, alert_id, status, attempts FROM deliveries")).all()
    )
    op.drop_table("deliveries")
    deliveries = op.create_table(
        "deliveries",
        sa.Column(
            "webhook_id", sa.Integer, sa.ForeignKey("webhooks.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("alert_id", sa.Integer, sa.ForeignKey("alerts.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
    op.bulk_insert(deliveries, [row._asdict() | {"number": 0, "event": "alert"} for row in old])


def _extend_members() -> None:
    """Each member gains its alert's kind, and whether it was reported: so far, only confirmed ones were."""
    confirmed = 6  # Members are lists of fields.
    connection = op.get_bind()
    for alert_id, kind, packed in connection.execute(sa.text("SELECT id, kind, members FROM alerts")).all():
        members = [[*fields, kind, fields[confirmed]] for fields in json.loads(zlib.decompress(packed))]
        connection.execute(
            sa.text("UPDATE alerts SET members = :members WHERE id = :id"),
            {"id": alert_id, "members": zlib.compress(json.dumps(members).encode())},
        )
