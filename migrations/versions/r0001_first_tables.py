"""Create the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _link(name: str, table: str, *, key: bool = False, ondelete: str | None = None) -> sa.Column[int]:
    target = sa.ForeignKey(f"{table}.id", ondelete=ondelete)
    return sa.Column(name, sa.Integer, target, nullable=False, primary_key=key, autoincrement=False)


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "projects",
        _id(),
        *_required(sa.Text, "name"),
        *_optional(sa.Text, "default_branch"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "machines",
        _id(),
        _link("project_id", "projects"),
        *_required(sa.Text, "name", "device"),
        sa.UniqueConstraint("project_id", "name", "device"),
    )
    op.create_table(
        "commits",
        _link("project_id", "projects", key=True),
        sa.Column("sha", sa.Text, primary_key=True),
        *_required(sa.Text, "parents"),
        *_optional(sa.Double, "time"),
        *_optional(sa.Text, "subject"),
    )
    op.create_table(
        "series",
        _id(),
        _link("machine_id", "machines"),
        *_required(sa.LargeBinary, "case_digest", "digest"),
        *_required(sa.Text, "name", "impl", "unit", "better"),
        *_required(sa.JSON, "params"),
        sa.UniqueConstraint("machine_id", "digest"),
    )
    op.create_table(
        "runs",
        _id(),
        _link("project_id", "projects"),
        _link("machine_id", "machines"),
        *_required(sa.Text, "name", "side"),
        *_required(sa.LargeBinary, "digest"),
        *_optional(sa.Text, "sha", "branch", "merge_base", "environment", "shard_group"),
        *_required(sa.Boolean, "counts", "dirty"),
        *_required(sa.Double, "received"),
        *_required(sa.Integer, "result_count"),
        *_optional(sa.Double, "copy_bytes_per_s"),
        *_required(sa.JSON, "clocks", "versions"),
        sa.UniqueConstraint("project_id", "name", "side"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "results",
        _link("run_id", "runs", key=True, ondelete="CASCADE"),
        _link("series_id", "series", key=True),
        *_required(sa.Text, "status", "role"),
        *_required(sa.LargeBinary, "samples"),
        *_optional(sa.BigInteger, "bytes_moved", "peak_memory_bytes"),
        *_optional(sa.Double, "copy_bytes_per_s"),
        *_optional(sa.Text, "error", "reproduce"),
        *_optional(sa.JSON, "clocks"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_medians",
        _link("run_id", "runs", key=True, ondelete="CASCADE"),
        *_required(sa.LargeBinary, "medians"),
    )
    op.create_table(
        "tokens",
        _id(),
        *_required(sa.Text, "name"),
        *_required(sa.LargeBinary, "digest"),
        *_optional(sa.Text, "project"),
        *_required(sa.Boolean, "read_only"),
        *_required(sa.Double, "created"),
        sa.UniqueConstraint("digest"),
    )
