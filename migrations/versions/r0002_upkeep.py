"""Add what a team's upkeep needs: withdrawing, archiving, thinning, revoking, and kernel reports."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("projects", sa.Column("repository", sa.Text))
    op.add_column("projects", sa.Column("described", sa.Double))
    op.add_column("runs", sa.Column("shard", sa.Text))
    op.add_column("tokens", sa.Column("revoked", sa.Double))
    for table, name in (("projects", "public"), ("runs", "withdrawn"), ("runs", "thinned")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("stamp", "epoch"):
        op.add_column("projects", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("commits", sa.Column("told_by", sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_commits_project_id_told_by", "commits", ["project_id", "told_by"])
    op.create_index("ix_runs_project_id_id", "runs", ["project_id", "id"])
    op.create_index("ix_series_machine_id_id", "series", ["machine_id", "id"])
    with op.batch_alter_table("results", table_kwargs={"sqlite_with_rowid": False}) as results:
        results.drop_constraint("fk_results_run_id", type_="foreignkey")
        results.drop_constraint("fk_results_series_id", type_="foreignkey")
    op.create_table(
        "archived_series",
        sa.Column("series_id", sa.Integer, sa.ForeignKey("series.id"), primary_key=True, autoincrement=False),
    )
    op.create_table(
        "kernel_reports",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("facts", sa.LargeBinary, nullable=False),
    )
    run = sa.ForeignKey("runs.id", ondelete="CASCADE")
    op.create_table(
        "run_kernels",
        sa.Column("run_id", sa.Integer, run, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.LargeBinary, sa.ForeignKey("kernel_reports.digest"), nullable=False),
    )
