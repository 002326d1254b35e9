"""Garbage collection of the stored files that no row owns yet, or owns any more.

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
MAX_WRITE_SECONDS = 6 * 3600

log = structlog.get_logger()


# Built once and run without the ORM, since every upload and every job waits for it.
_UNLIST = sa.delete(Garbage).where(Garbage.key == sa.bindparam("kept"), Garbage.writer.is_not(None))


def discard(session: Session, key: str, *, after: float = 0, writer: str | None = None) -> None:
    """List the files under a key for removal, once `after` seconds have passed."""
    fields = {"due": database_clock(session) + after, "writer": writer}
    insert = upsert(session, Garbage).values(key=key, **fields)
    session.execute(insert.on_conflict_do_update(index_elements=[Garbage.key], set_=fields))


@contextmanager
def provisional(database: Database, storage: Storage, key: str, writer: str) -> Iterator[None]:
    """Guard the writing of files under `key`, which are removed if the block fails.

    Call `keep` in the block, in the transaction that commits the row that owns them.
    """
    with database.begin() as session:
        discard(session, key, after=MAX_WRITE_SECONDS, writer=writer)
    try:
        yield
    except BaseException:
        # The owner's row may have been committed despite the error, and then the files must stay.
        with suppress(sa.exc.DBAPIError, OSError):
            _remove_if_listed(database, storage, key)
        raise


def keep(session: Session, key: str) -> None:
    """Take provisional files off the list, or raise if their removal has already begun."""
    unlisted = session.connection().execute(_UNLIST, {"kept": key})
    if unlisted.rowcount == 0:
        raise UnavailableError("storage_too_slow", "Storing the files took too long. Try again.")


def abandon(session: Session, writers: list[str]) -> None:
    """Make the provisional files of these dead processes due for removal at once."""
    session.execute(sa.update(Garbage).where(Garbage.writer.in_(writers)).values(due=0))


def collect(database: Database, storage: Storage) -> None:
    """Remove the listed files that are due."""
    with database.begin() as session:
        due = sa.select(Garbage.key).where(Garbage.due <= database_clock(session))
        keys = session.scalars(due).all()
    for key in keys:
        try:
            _remove_if_listed(database, storage, key)
        except Exception as error:  # S3 clients raise errors of their own.
            log.warning("cannot remove files yet", key=key, error=str(error))


def _remove_if_listed(database: Database, storage: Storage, key: str) -> None:
    # The key is first taken from its writer, so that a late `keep` fails rather than keep nothing.
    with database.begin() as session:
        take_over = sa.update(Garbage).where(Garbage.key == key).values(due=0, writer=None)
        listed = session.scalar(take_over.returning(Garbage.key))
    if listed:
        storage.remove(key)
        with database.begin() as session:
            session.execute(sa.delete(Garbage).where(Garbage.key == key))
