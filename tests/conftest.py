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
    items[:] = [
        item
        for item in items
        if not (item.get_closest_marker("one_database") and "postgres" in item.name)
    ]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables, which the project does not ship."""
    folder = os.environ.get("GRADFIT_TEST_DATA")
    if not folder:
        pytest.skip("GRADFIT_TEST_DATA does not name the folder of public tables")
    return Path(folder)


@pytest.fixture(scope="session")
def lasting():
    """One stack for the whole run, so that servers stop before their database does."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def postgres(lasting):
    require(find_postgres(), "Postgres is not installed")
    return lasting.enter_context(Postgres())


def default_database():
    return None


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_database(request):
    """Makes the URL of an empty database; None stands for the default SQLite file."""
    if request.param == "sqlite":
        return default_database
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def server_on(lasting, tmp_path_factory):
    """Servers outlast the fixtures below, which are made anew whenever the database alternates."""

    @cache
    def started(new_database):
        folder = tmp_path_factory.mktemp("server")
        return lasting.enter_context(serve(folder, database_url=new_database()))

    return started


@pytest.fixture(scope="session")
def server(server_on, new_database):
    """One `gradfit serve` on each database, for the tests that do it no harm."""
    return server_on(new_database)


@pytest.fixture(scope="session")
def api(server):
    return server.api
