"""Runs on the connection that `service.schema.migrate` passes, or for the `alembic` command on
the database of the `GRADFIT_*` settings."""

from contextlib import nullcontext

from alembic import context

from service.db.engine import Base, Database
from service.settings import Settings

given = context.config.attributes.get("connection")
with nullcontext(given) if given else Database(Settings()).engine.begin() as connection:
    context.configure(
        connection=connection,
        target_metadata=Base.metadata,
        # On SQLite, DBOS keeps its own tables beside ours.
        include_name=lambda name, kind, _: kind != "table" or name in Base.metadata.tables,
        # No batch mode: on SQLite it drops and remakes a table, and deletions would cascade.
    )
    context.run_migrations()
