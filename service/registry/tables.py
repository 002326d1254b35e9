from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from service.database import Base, utc_now


class Model(Base):
    __tablename__ = "models"
    __table_args__ = (sa.UniqueConstraint("name", "version"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    version: Mapped[int]
    job_id: Mapped[str | None] = mapped_column(unique=True)
    dataset_id: Mapped[str | None]
    """Neither is a foreign key: a model outlives its job and its dataset."""
    type: Mapped[str]
    task: Mapped[str]
    target: Mapped[str]
    card: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    """All that is shown of the model: see `schemas.Card`."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    aliases: Mapped[list["Alias"]] = relationship(viewonly=True, order_by="Alias.alias")


class ModelName(Base):
    """Counts a name's versions, so that a deleted version's number is never given again."""

    __tablename__ = "model_names"

    name: Mapped[str] = mapped_column(primary_key=True)
    last_version: Mapped[int]


class Alias(Base):
    __tablename__ = "aliases"

    name: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    model_id: Mapped[str] = mapped_column(sa.ForeignKey(Model.id), index=True)
