"""Alembic's entry point. Revisions are numbered, and each file's name starts with its number."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
