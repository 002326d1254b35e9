"""The database's schema, and files that nothing owns."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa
from alembic import command

from service.db import notifications
from service.db.engine import Database
from service.db.migrate import alembic_config, migrate
from service.errors import StartupError, UnavailableError
from service.settings import Settings
from service.storage import garbage
from service.storage.backends import open_storage


@pytest.fixture
def settings(new_database, tmp_path):
    return Settings(data_dir=tmp_path, database_url=new_database())


@pytest.fixture
def database(settings):
    database = Database(settings)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [database] * 3))
    yield database
    database.engine.dispose()


def test_the_migrations_make_the_declared_tables(database):
    config = alembic_config()
    with database.engine.begin() as config.attributes["connection"]:
        command.check(config)
        config.attributes["connection"].execute(sa.text("ALTER TABLE jobs ADD COLUMN extra TEXT"))
        with pytest.raises(Exception, match="extra"):
            command.check(config)


def test_a_newer_database_is_refused(database):
    with database.engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match="Upgrade gradfit"):
        migrate(database)


def test_only_files_whose_writer_failed_or_died_are_collected(database, settings):
    storage = open_storage(settings)

    def present():
        return sorted(path.name for path in settings.data_dir.glob("files/models/*"))

    storage.write({"models/unlisted/file": b"from another database"})
    with garbage.provisional(database, storage, "models/kept", "dies"), database.begin() as session:
        storage.write({"models/kept/file": b""})
        garbage.keep(session, "models/kept")
    with suppress(KeyError), garbage.provisional(database, storage, "models/failed", "lives"):
        storage.write({"models/failed/file": b""})
        raise KeyError
    for name, writer in (("orphan", "dies"), ("slow", "lives")):
        with garbage.provisional(database, storage, f"models/{name}", writer):
            storage.write({f"models/{name}/file": b""})
    garbage.collect(database, storage)
    assert present() == ["kept", "orphan", "slow", "unlisted"]

    with database.begin() as session:
        garbage.abandon(session, ["dies"])
    garbage.collect(database, storage)
    assert present() == ["kept", "slow", "unlisted"]
    with pytest.raises(UnavailableError), database.begin() as session:
        garbage.keep(session, "models/orphan")


def test_a_notification_arrives_once_its_transaction_commits(new_database, tmp_path):
    database = Database(Settings(data_dir=tmp_path, database_url=new_database()))
    received = queue.Queue()
    with notifications.watch(database, lambda: received.put("notification")):
        received.get(timeout=10)
        with database.begin() as session:
            session.execute(sa.text("SELECT 1"))
            notifications.notify(session)
            with pytest.raises(queue.Empty):
                received.get(timeout=0.1)
        assert received.get(timeout=10) == "notification"
    database.engine.dispose()
