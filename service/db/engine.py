"""The connection to SQLite or Postgres, and what all tables share."""

from datetime import UTC, datetime
from typing import Any, ClassVar

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Session, sessionmaker

from service.errors import StartupError
from service.settings import Settings

SQLITE_SETUP = ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", "PRAGMA foreign_keys=ON")
# A frozen process must not hold a job's row against the worker that takes over from it.
POSTGRES_SETUP = ("SET idle_in_transaction_session_timeout = '20s'",)
LOCK_WAIT_SECONDS = 30

Json = sa.JSON(none_as_null=True)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """SQLite forgets time zones, and Postgres answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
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
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / "gradfit.db"))
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("invalid")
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
    """`with database.begin() as session:` commits at the end of the block."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = database_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url,
            # IMMEDIATE takes the write lock at the first write, and so waits for it.
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": "IMMEDIATE"}
            if self.is_sqlite
            else {"connect_timeout": 5},
            pool_pre_ping=not self.is_sqlite,
            max_overflow=40 if self.is_sqlite else 10,
            hide_parameters=True,
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
        )
        sa.event.listen(self.engine, "connect", self._configure)
        self.begin = sessionmaker(self.engine, expire_on_commit=False).begin

    def _configure(self, connection: Any, _record: object) -> None:
        for statement in SQLITE_SETUP if self.is_sqlite else POSTGRES_SETUP:
            connection.execute(statement)
        connection.commit()


def is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def upsert(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_update`."""
    return sqlite.insert(table) if is_sqlite(session) else postgresql.insert(table)


def database_clock(session: Session) -> sa.ColumnElement[float]:
    """Seconds since 1970 by the database, since the clocks of several machines disagree."""
    if is_sqlite(session):
        return (sa.func.julianday("now", type_=sa.Double) - 2440587.5) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
