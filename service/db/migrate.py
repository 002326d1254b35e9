"""Bringing the database up to this version, once, however many processes start together."""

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

POSTGRES_LOCK = 0x67726164  # "grad"


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "migrations:.")
    return config


def migrate(database: Database) -> None:
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    try:
        with _exclusive(database):
            with database.engine.begin() as connection:
                if database.is_sqlite:
                    # The driver would run DDL outside the transaction, and a crash leave half.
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
            queue.migrate(database)
    except sa.exc.DBAPIError as error:
        place = database.engine.url.set(query={}).render_as_string(hide_password=True)
        detail = f"Cannot use the database at {place}: {str(error.orig).strip()}"
        raise StartupError("database_unavailable", detail) from None


@contextmanager
def _exclusive(database: Database) -> Iterator[None]:
    if database.is_sqlite:
        with FileLock(f"{database.engine.url.database}.lock"):
            yield
        return
    # Polled outside any transaction: a waiting statement would block DBOS's concurrent indexing.
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(POSTGRES_LOCK))):
            time.sleep(0.1)
        try:
            yield
        finally:
            connection.scalar(sa.select(sa.func.pg_advisory_unlock(POSTGRES_LOCK)))
