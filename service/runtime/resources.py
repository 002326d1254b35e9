"""What a child process keeps from one call to the next."""

import functools
from typing import NamedTuple

from service.db.engine import Database
from service.runtime.logging import configure_logging
from service.settings import Settings
from service.storage.backends import Storage, open_storage


class Resources(NamedTuple):
    settings: Settings
    database: Database
    storage: Storage


@functools.cache
def resources() -> Resources:
    settings = Settings()
    configure_logging(settings)
    return Resources(settings, Database(settings), open_storage(settings))
