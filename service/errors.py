"""Errors of the service, beside those about data in `models.errors`."""

import errno
import sqlite3

import sqlalchemy as sa

from models.errors import GradfitError, quote_names

POSTGRES_DISK_FULL = "53100"


class BadRequestError(GradfitError):
    """The request could not be parsed."""


class UnauthorizedError(GradfitError):
    """The request has no valid key."""


class ForbiddenError(GradfitError):
    """The request may not be made with this key, or from this place."""


class NotFoundError(GradfitError):
    """The thing referred to does not exist."""


class NotAcceptableError(GradfitError):
    """The answer cannot be given in any format that the request accepts."""


class ConflictError(GradfitError):
    """The request does not fit the present state of things."""


class UnavailableError(GradfitError):
    """Something that the service relies on is down; the request may be tried again."""


class StorageFullError(GradfitError):
    """A disk has no room left."""


class StartupError(GradfitError):
    """The process cannot start as it is configured."""


def not_found(kind: str, reference: str, listed_at: str = "") -> NotFoundError:
    """The error for a dataset, job, search or model that does not exist."""
    path = listed_at or f"/{kind}s"
    return NotFoundError(
        f"{kind}_not_found",
        f"There is no {kind} {quote_names([reference])}. GET {path} lists those that exist.",
    )


def files_missing(kind: str, owner_id: str) -> ConflictError:
    """The error for a row whose files are not in storage."""
    return ConflictError(
        "files_missing",
        f"The files of {kind} {owner_id} are not in storage. It may just have been deleted; if "
        "not, check that every API and worker has the same GRADFIT_STORAGE_URL.",
    )


def as_outage(error: BaseException) -> GradfitError | None:
    """The error to report if this is an outage, rather than the request's fault or a bug."""
    if storage_full := as_storage_full(error):
        return storage_full
    if isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError):
        return UnavailableError("database_unavailable", "The database is unavailable. Try again.")
    return None


def as_storage_full(error: BaseException | None) -> StorageFullError | None:
    """Recognise a full disk, however the library that met it has wrapped the error."""
    while error is not None:
        if (
            getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            or getattr(error, "sqlstate", None) == POSTGRES_DISK_FULL
        ):
            detail = "The server's disk is full. Delete datasets or add space, then try again."
            return StorageFullError("storage_full", detail)
        error = error.__cause__ or error.__context__
    return None
