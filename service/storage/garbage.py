"""Stored files that no row owns: not yet, or not any more.

Files are listed here before they are written, and as their owner is deleted. Only listed files
are ever collected, so a service that is pointed at the wrong database destroys nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from service.db.engine import Database, database_clock, upsert
from service.db.tables import Garbage
from service.errors import UnavailableError
from service.storage.backends import Storage

# Longer than it takes to store the largest upload.
WRITING_SECONDS = 6 * 3600

log = structlog.get_logger()


# Built once and run past the ORM, since every upload and every job waits for it.
_UNLIST = sa.delete(Garbage).where(Garbage.key == sa.bindparam("kept"), Garbage.writer.is_not(None))


def discard(session: Session, key: str, *, after: float = 0, writer: str | None = None) -> None:
    fields = {"due": database_clock(session) + after, "writer": writer}
    insert = upsert(session, Garbage).values(key=key, **fields)
    session.execute(insert.on_conflict_do_update(index_elements=[Garbage.key], set_=fields))


@contextmanager
def provisional(database: Database, storage: Storage, key: str, writer: str) -> Iterator[None]:
    """Write files under `key` in this block, and `keep` them as their row is committed."""
    with database.begin() as session:
        discard(session, key, after=WRITING_SECONDS, writer=writer)
    try:
        yield
    except BaseException:
        # The row may have been committed though an error came back, so the list decides.
        with suppress(sa.exc.DBAPIError, OSError):
            _remove_if_listed(database, storage, key)
        raise


def keep(session: Session, key: str) -> None:
    if not session.connection().execute(_UNLIST, {"kept": key}).rowcount:
        raise UnavailableError("storage_too_slow", "Storing the files took too long. Try again.")


def abandon(session: Session, writers: list[str]) -> None:
    session.execute(sa.update(Garbage).where(Garbage.writer.in_(writers)).values(due=0))


def collect(database: Database, storage: Storage) -> None:
    with database.begin() as session:
        due = session.scalars(sa.select(Garbage.key).where(Garbage.due <= database_clock(session)))
        keys = due.all()
    for key in keys:
        try:
            _remove_if_listed(database, storage, key)
        except Exception as error:  # S3 clients raise errors of their own
            log.warning("cannot remove files yet", key=key, error=str(error))


def _remove_if_listed(database: Database, storage: Storage, key: str) -> None:
    # Taking the key from its writer first means that it cannot be kept any more.
    with database.begin() as session:
        condemn = sa.update(Garbage).where(Garbage.key == key).values(due=0, writer=None)
        listed = session.scalar(condemn.returning(Garbage.key))
    if listed:
        storage.remove(key)
        with database.begin() as session:
            session.execute(sa.delete(Garbage).where(Garbage.key == key))
