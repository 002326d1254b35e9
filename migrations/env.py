"""Alembic's entry point.

It runs on the connection that `service.db.migrate` passes or, for the `alembic` command, on the
database of the `GRADFIT_*` settings.
"""

import sqlalchemy as sa
from alembic import context

from service.db.engine import Database
from service.db.tables import Job
from service.settings import Settings

# All tables share one metadata, which is complete once their module has been imported.
metadata = Job.metadata


def is_ours(name: str | None, kind: str, _parents: object) -> bool:
    """On SQLite, DBOS keeps its own tables beside ours, and Alembic must leave them alone."""
    return kind != "table" or name in metadata.tables


def run_migrations(connection: sa.Connection) -> None:
    # Batch mode stays off: on SQLite it drops and remakes a table, and deletions would cascade.
    context.configure(connection=connection, target_metadata=metadata, include_name=is_ours)
    context.run_migrations()


if "connection" in context.config.attributes:
    run_migrations(context.config.attributes["connection"])
else:
    with Database(Settings()).engine.begin() as connection:
        run_migrations(connection)
