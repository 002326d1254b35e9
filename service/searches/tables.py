from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from service.database import Base, utc_now
from service.jobs.tables import Status

TrialStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "pruned"]


class Search(Base):
    __tablename__ = "searches"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    dataset_id: Mapped[str]
    job: Mapped[dict[str, Any]]
    """The body of every trial, but for its parameters."""
    space: Mapped[dict[str, Any]]
    openings: Mapped[list[Any]]
    """The parameters of the first trials."""
    metric: Mapped[str]
    budget: Mapped[dict[str, Any]]
    status: Mapped[Status] = mapped_column(sa.String, index=True)
    revision: Mapped[int] = mapped_column(default=0)
    """Grows with every change, so that of two workers with the same idea only one acts."""
    deadline: Mapped[float | None]
    """By the database's clock."""
    job_id: Mapped[str | None]
    """The job that trains the winner."""
    model_id: Mapped[str | None]
    estimate: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    finished_at: Mapped[datetime | None]

    trials: Mapped[list["Trial"]] = relationship(
        cascade="all, delete", passive_deletes=True, order_by="Trial.number"
    )


class Trial(Base):
    __tablename__ = "trials"

    search_id: Mapped[str] = mapped_column(
        sa.ForeignKey(Search.id, ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str | None]
    """No foreign key: the leaderboard outlives a deleted job."""
    parameters: Mapped[dict[str, Any]]
    status: Mapped[TrialStatus] = mapped_column(sa.String)
    score: Mapped[float | None]
    curve: Mapped[list[Any]]
    """The lowest validation loss by each tenth of its epochs."""
    best_epoch: Mapped[int | None]
    seconds: Mapped[float | None]
    error: Mapped[dict[str, Any] | None]
