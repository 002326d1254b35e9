"""The connections that a child process keeps from one call to the next."""

import functools
from typing import NamedTuple

from service.db.engine import Database
from service.runtime.logging import configure_logging
from service.settings import Settings
from service.storage.backends import Storage, open_storage


class Resources(NamedTuple):
    """A child process's settings, database and storage."""

    settings: Settings
    database: Database
    storage: Storage


@functools.cache
def resources() -> Resources:
    """This process's resources. The first call opens them, from the environment's settings."""
    settings = Settings()
    configure_logging(settings)
    return Resources(settings, Database(settings), open_storage(settings))
