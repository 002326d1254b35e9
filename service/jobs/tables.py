from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.spec import Device
from service.database import Base, utc_now

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")


class Job(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    dataset_id: Mapped[str] = mapped_column(index=True)
    """No foreign key: a job outlives its dataset."""
    search_id: Mapped[str | None] = mapped_column(index=True)
    is_trial: Mapped[bool] = mapped_column(server_default=sa.false())
    """A search's trial is measured, and publishes no model."""
    config: Mapped[dict[str, Any]]
    time_limit: Mapped[float | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_digest: Mapped[str]

    status: Mapped[Status] = mapped_column(sa.String, index=True)
    device: Mapped[Device] = mapped_column(sa.String)
    ticket: Mapped[int] = mapped_column(default=1)
    """Grows whenever the job is queued again. A worker writes only while it holds this number."""
    attempts: Mapped[int] = mapped_column(default=0)
    worker_id: Mapped[str | None]
    epoch: Mapped[int] = mapped_column(default=0)
    stage: Mapped[dict[str, Any] | None]
    """Which of its fits is running: see `models.history.Stage`."""
    checkpoint: Mapped[str | None]
    checkpoint_epoch: Mapped[int] = mapped_column(default=0)

    model_id: Mapped[str | None]
    outcome: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    warnings: Mapped[list[Any]]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    metrics: Mapped[list["Metric"]] = relationship(cascade="all, delete", passive_deletes=True)


class Metric(Base):
    __tablename__ = "metrics"

    job_id: Mapped[str] = mapped_column(sa.ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True)
    predictor: Mapped[str] = mapped_column(primary_key=True)
    """`model` or `baseline`."""
    split: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float | None]
    cells: Mapped[list[Any] | None]
    """For a metric that is a table, such as the confusion matrix."""


class HistoryEntry(Base):
    __tablename__ = "history"
    __table_args__ = ({"sqlite_with_rowid": False},)

    job_id: Mapped[str] = mapped_column(sa.ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True)
    per: Mapped[str] = mapped_column(primary_key=True)
    """`epoch` or `step`: what `number` counts."""
    number: Mapped[int] = mapped_column(primary_key=True)
    epoch: Mapped[int]
    train_loss: Mapped[float]
    validation_loss: Mapped[float | None]
    gradient_norm: Mapped[float]
    learning_rate: Mapped[float | None]
    weights: Mapped[list[Any] | None]
    gradient: Mapped[list[Any] | None]
