"""The connection to SQLite or Postgres, and what all tables share."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Session, sessionmaker

from service.errors import StartupError
from service.settings import Settings

SQLITE_SETUP = ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", "PRAGMA foreign_keys=ON")
# A frozen process must not keep a job's row locked against the worker that takes over from it.
POSTGRES_SETUP = ("SET idle_in_transaction_session_timeout = '20s'",)
# IMMEDIATE makes a transaction wait for the write lock at its first write, rather than fail.
SQLITE_OPTIONS = {"timeout": 30, "isolation_level": "IMMEDIATE"}
POSTGRES_OPTIONS = {"connect_timeout": 5}
# The start of Unix time as a Julian day, which is the unit of SQLite's clock.
UNIX_EPOCH_JULIAN_DAY = 2440587.5
SECONDS_PER_DAY = 86_400

Json = sa.JSON(none_as_null=True)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A time that is always read in UTC. SQLite forgets zones, and Postgres uses the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    """The base class of all tables."""

    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        int: sa.BigInteger,
        float: sa.Double,
        datetime: UtcDateTime,
        dict[str, Any]: Json,
        list[Any]: Json,
    }


def utc_now() -> datetime:
    return datetime.now(UTC)


def database_url(settings: Settings) -> sa.URL:
    """The configured database's URL, or that of a SQLite file in the data folder."""
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / "gradfit.db"))
    # The parser's own error is dropped, since it may quote the password.
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(settings.database_url.get_secret_value())
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    raise StartupError(
        "invalid_setting",
        "GRADFIT_DATABASE_URL must look like postgresql://user:password@host/name or "
        "sqlite:///path/to/file.db.",
    )


class Database:
    """A pool of connections. `with database.begin() as session:` commits as the block ends."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = database_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url,
            connect_args=SQLITE_OPTIONS if self.is_sqlite else POSTGRES_OPTIONS,
            pool_pre_ping=not self.is_sqlite,
            max_overflow=40 if self.is_sqlite else 10,
            hide_parameters=True,
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
        )
        sa.event.listen(self.engine, "connect", self._configure)
        self.begin = sessionmaker(self.engine, expire_on_commit=False).begin

    def _configure(self, connection: Any, _record: object) -> None:
        statements = SQLITE_SETUP if self.is_sqlite else POSTGRES_SETUP
        for statement in statements:
            connection.execute(statement)
        connection.commit()


def is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def upsert(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_update`."""
    return sqlite.insert(table) if is_sqlite(session) else postgresql.insert(table)


def database_clock(session: Session) -> sa.ColumnElement[float]:
    """The Unix time by the database's clock, which all machines share, unlike their own."""
    if is_sqlite(session):
        today = sa.func.julianday("now", type_=sa.Double)
        return (today - UNIX_EPOCH_JULIAN_DAY) * SECONDS_PER_DAY
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
