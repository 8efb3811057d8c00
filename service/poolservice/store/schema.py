"""The tables. Every change here needs a revision in migrations/; a test compares the two."""

import sqlalchemy as sa

# Alembic's batch mode for SQLite loses constraints that have no name.
metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

projects = sa.Table(
    "projects",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("default_branch", sa.Text),
    sa.Column("repository", sa.Text),
    sa.Column("described", sa.Double),  # The time of the commit whose run gave the two above.
    sa.Column("public", sa.Boolean, nullable=False, server_default=sa.false()),
    # Random numbers for caches. Every write renews `stamp`; all but a new run also renew `epoch`.
    sa.Column("stamp", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("epoch", sa.BigInteger, nullable=False, server_default="0"),
)

machines = sa.Table(
    "machines",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.UniqueConstraint("project_id", "name", "device"),
)

# The commit graph, unmeasured commits included.
commits = sa.Table(
    "commits",
    metadata,
    sa.Column("project_id", sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("sha", sa.Text, primary_key=True),
    sa.Column("parents", sa.Text, nullable=False),  # Separated by spaces, first parent first.
    sa.Column("time", sa.Double),  # Seconds since 1970, as all times here: SQLite has no time zones.
    sa.Column("subject", sa.Text),
    sa.Column("told_by", sa.Integer, nullable=False, server_default="0"),  # The last run to add to this row.
    sa.Index(None, "project_id", "told_by"),
)

series = sa.Table(
    "series",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("machine_id", sa.ForeignKey("machines.id"), nullable=False),
    # Hashes, because name and params can outgrow a Postgres index entry.
    sa.Column("case_digest", sa.LargeBinary, nullable=False),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("impl", sa.Text, nullable=False),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("unit", sa.Text, nullable=False),
    sa.Column("better", sa.Text, nullable=False),
    sa.UniqueConstraint("machine_id", "digest"),
    sa.Index(None, "machine_id", "id"),
)

archived_series = sa.Table(
    "archived_series",
    metadata,
    sa.Column("series_id", sa.ForeignKey("series.id"), primary_key=True, autoincrement=False),
)

# A paired run takes two rows, one for each side.
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),  # The document's id.
    sa.Column("side", sa.Text, nullable=False),  # "single", "head" or "base".
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("machine_id", sa.ForeignKey("machines.id"), nullable=False),
    sa.Column("sha", sa.Text),
    sa.Column("branch", sa.Text),
    sa.Column("merge_base", sa.Text),
    sa.Column("counts", sa.Boolean, nullable=False),
    sa.Column("dirty", sa.Boolean, nullable=False),
    sa.Column("environment", sa.Text),
    sa.Column("shard_group", sa.Text),
    sa.Column("shard", sa.Text),
    sa.Column("received", sa.Double, nullable=False),
    sa.Column("result_count", sa.Integer, nullable=False),
    sa.Column("copy_bytes_per_s", sa.Double),
    sa.Column("clocks", sa.JSON, nullable=False),
    sa.Column("versions", sa.JSON, nullable=False),
    # The row stays, so that sending the run again does not bring it back.
    sa.Column("withdrawn", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("thinned", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.UniqueConstraint("project_id", "name", "side"),
    sa.Index(None, "project_id", "id"),
    sqlite_autoincrement=True,  # Caches go by run id, so an id must never come back.
)

results = sa.Table(
    "results",
    metadata,
    # No foreign keys: checking them row by row took a third of the time that Postgres needs for a run.
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("series_id", sa.Integer, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("samples", sa.LargeBinary, nullable=False),
    sa.Column("bytes_moved", sa.BigInteger),
    sa.Column("copy_bytes_per_s", sa.Double),
    sa.Column("peak_memory_bytes", sa.BigInteger),
    sa.Column("error", sa.Text),
    sa.Column("reproduce", sa.Text),
    sa.Column("clocks", sa.JSON(none_as_null=True)),
    sqlite_with_rowid=False,
)

# Every process's median in one value for each run: a history of all series reads a row a commit.
run_medians = sa.Table(
    "run_medians",
    metadata,
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("medians", sa.LargeBinary, nullable=False),
)

# What the compiler made of the kernels, as compressed JSON. Most runs repeat the run before.
kernel_reports = sa.Table(
    "kernel_reports",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("facts", sa.LargeBinary, nullable=False),
)

run_kernels = sa.Table(
    "run_kernels",
    metadata,
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("digest", sa.ForeignKey("kernel_reports.digest"), nullable=False),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("project", sa.Text),  # By name: the project may not have a run yet.
    sa.Column("read_only", sa.Boolean, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("revoked", sa.Double),
    # The token's first write sets `project`.
    sa.Column("awaits_project", sa.Boolean, nullable=False, server_default=sa.false()),
)

# Browsers that have signed in. A session has the rights of its token.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("token_id", sa.ForeignKey("tokens.id"), nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)

# For each imported benchmark, the version of its code whose series have no `version` axis.
benchmark_versions = sa.Table(
    "benchmark_versions",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),  # By name: the project may not have a run yet.
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Text, nullable=False),
)
