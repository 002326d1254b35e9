from datetime import datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from service.database import Base, utc_now


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    slots: Mapped[list[Any]]
    """The device of each slot, such as `cpu` or `cuda:1`."""
    expires: Mapped[float]
    """When the worker counts as dead unless it has renewed this, by the database's clock."""
    started_at: Mapped[datetime] = mapped_column(default=utc_now)
