"""Alembic revisions. The store applies them when it opens a database."""
