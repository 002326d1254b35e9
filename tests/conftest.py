"""Fixtures for all tests: the public tables, and a shared server on each kind of database."""

import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import serve
from tests.support.requirements import require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Drop the Postgres variant of each test that is marked `one_database`."""
    items[:] = [
        item
        for item in items
        if not (item.get_closest_marker("one_database") and "postgres" in item.name)
    ]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables, which the project does not ship."""
    folder = os.environ.get("GRADFIT_TEST_DATA")
    is_present = folder and Path(folder).is_dir()
    require(is_present, "GRADFIT_TEST_DATA does not name the folder of public tables")
    return Path(folder)


@pytest.fixture(scope="session")
def session_stack():
    """One exit stack for the whole run, so that servers stop before their database does."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def postgres(session_stack):
    require(find_postgres(), "Postgres is not installed")
    return session_stack.enter_context(Postgres())


def default_database():
    return None


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_database(request):
    """A function that returns an empty database's URL, or None for the default SQLite file."""
    if request.param == "sqlite":
        return default_database
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def server_on(session_stack, tmp_path_factory):
    """A function that returns the one server on a kind of database, and starts it if need be.

    pytest makes the fixtures below again whenever their parameter changes. The servers stay.
    """

    @cache
    def started(new_database):
        folder = tmp_path_factory.mktemp("server")
        return session_stack.enter_context(serve(folder, database_url=new_database()))

    return started


@pytest.fixture(scope="session")
def server(server_on, new_database):
    """One `gradfit serve` on each database, for the tests that do it no harm."""
    return server_on(new_database)


@pytest.fixture(scope="session")
def api(server):
    return server.api
