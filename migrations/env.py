"""Alembic's entry point. The store passes in a connection that already holds the migration lock."""

from alembic import context

from poolservice.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
context.run_migrations()
