from datetime import datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from service.database import Base, utc_now


class Dataset(Base):
    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    rows: Mapped[int]
    column_count: Mapped[int]
    bytes: Mapped[int]
    format_version: Mapped[int]
    columns: Mapped[list[Any]]
    parsing: Mapped[dict[str, Any]]
    warnings: Mapped[list[Any]]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
