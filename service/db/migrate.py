"""Schema migration at start-up, done once however many processes start together."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from service.db import queue
from service.db.engine import Database
from service.errors import StartupError

# The key of our advisory lock: "grad" in ASCII.
POSTGRES_LOCK = 0x67726164


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "migrations:.")
    return config


def migrate(database: Database) -> None:
    """Bring gradfit's tables and the queue's up to this version."""
    try:
        with _migration_lock(database):
            _upgrade_tables(database)
            queue.migrate(database)
    except sa.exc.DBAPIError as error:
        place = database.engine.url.set(query={}).render_as_string(hide_password=True)
        detail = f"Cannot use the database at {place}: {str(error.orig).strip()}"
        raise StartupError("database_unavailable", detail) from None


def _upgrade_tables(database: Database) -> None:
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.engine.begin() as connection:
        if database.is_sqlite:
            # The driver would run DDL outside the transaction, so a crash could leave half of it.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise StartupError(
                "newer_format",
                f"The database is at revision {current}, which this gradfit does not know: "
                "a newer version wrote it. Upgrade gradfit.",
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


@contextmanager
def _migration_lock(database: Database) -> Iterator[None]:
    if database.is_sqlite:
        with FileLock(f"{database.engine.url.database}.lock"):
            yield
        return
    # The lock is polled outside any transaction, because a statement that waited for it would
    # block the indexes that DBOS builds concurrently.
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(POSTGRES_LOCK))):
            time.sleep(0.1)
        try:
            yield
        finally:
            connection.scalar(sa.select(sa.func.pg_advisory_unlock(POSTGRES_LOCK)))
