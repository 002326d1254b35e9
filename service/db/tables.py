"""Every table of the database."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.spec.sections import Device
from service.db.engine import Base, utc_now


class Dataset(Base):
    """An uploaded table. Its files are in storage."""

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


Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")


class Job(Base):
    """A request to train a model, with its progress and its result."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    dataset_id: Mapped[str] = mapped_column(index=True)
    """Not a foreign key, since a job outlives its dataset."""
    search_id: Mapped[str | None] = mapped_column(index=True)
    is_trial: Mapped[bool] = mapped_column(server_default=sa.false())
    """A search's trial is measured, and publishes no model."""
    config: Mapped[dict[str, Any]]
    time_limit: Mapped[float | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_digest: Mapped[str]
    """A hash of the request, which tells a retry from a reuse of its idempotency key."""

    status: Mapped[Status] = mapped_column(sa.String, index=True)
    device: Mapped[Device] = mapped_column(sa.String)
    fencing_token: Mapped[int] = mapped_column("ticket", default=1)
    """Grows whenever the job is queued again. Only a run that holds this number may write."""
    attempts: Mapped[int] = mapped_column(default=0)
    worker_id: Mapped[str | None]
    epoch: Mapped[int] = mapped_column(default=0)
    stage: Mapped[dict[str, Any] | None]
    """Which of its fits is running: see `models.training.history.FitStage`."""
    checkpoint: Mapped[str | None]
    """The storage key of its latest checkpoint."""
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
    """One metric of a job, on one split of its rows."""

    __tablename__ = "metrics"

    job_id: Mapped[str] = mapped_column(sa.ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True)
    predictor: Mapped[str] = mapped_column(primary_key=True)
    """`model` or `baseline`."""
    split: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float | None]
    cells: Mapped[list[Any] | None]
    """The value of a metric that is a table, such as the confusion matrix."""


class HistoryEntry(Base):
    """One epoch or step of a job's loss history."""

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


TrialStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "pruned"]


class Search(Base):
    """A hyperparameter search."""

    __tablename__ = "searches"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    dataset_id: Mapped[str]
    job: Mapped[dict[str, Any]]
    """The job request that every trial shares, before its parameters are set."""
    space: Mapped[dict[str, Any]]
    initial_trials: Mapped[list[Any]] = mapped_column("openings")
    """The parameters that are tried before the sampler is asked for any, the defaults first."""
    metric: Mapped[str]
    budget: Mapped[dict[str, Any]]
    status: Mapped[Status] = mapped_column(sa.String, index=True)
    revision: Mapped[int] = mapped_column(default=0)
    """Grows with every change, so that only one of two workers acts on the same state."""
    deadline: Mapped[float | None]
    """When the budget in seconds runs out, by the database's clock."""
    winner: Mapped[dict[str, Any] | None]
    """Which trial won, and why: see `service.searches.schemas.Winner`."""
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

    @property
    def default_trial(self) -> "Trial | None":
        """The trial of the job's own defaults, if the space holds them and it has been started."""
        return self.trials[0] if self.initial_trials and self.trials else None

    @property
    def positive_class(self) -> Any:
        return self.job.get("positive_class")


class Trial(Base):
    """One point that a search has tried, as a job of its own."""

    __tablename__ = "trials"

    search_id: Mapped[str] = mapped_column(
        sa.ForeignKey(Search.id, ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str | None]
    """Not a foreign key, since the leaderboard outlives a deleted job."""
    parameters: Mapped[dict[str, Any]]
    status: Mapped[TrialStatus] = mapped_column(sa.String)
    score: Mapped[float | None]
    curve: Mapped[list[Any]]
    """The lowest validation loss by each tenth of its epochs."""
    best_epoch: Mapped[int | None]
    seconds: Mapped[float | None]
    error: Mapped[dict[str, Any] | None]


class Model(Base):
    """One version of a registered model. Its files are in storage."""

    __tablename__ = "models"
    __table_args__ = (sa.UniqueConstraint("name", "version"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    version: Mapped[int]
    job_id: Mapped[str | None] = mapped_column(unique=True)
    dataset_id: Mapped[str | None]
    """Neither this nor `job_id` is a foreign key, since a model outlives both."""
    type: Mapped[str]
    task: Mapped[str]
    target: Mapped[str]
    card: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    """All that is shown of the model: see `service.registry.schemas`."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    aliases: Mapped[list["Alias"]] = relationship(viewonly=True, order_by="Alias.alias")


class VersionCounter(Base):
    """The last version under a model's name, so that a deleted number is never given again."""

    __tablename__ = "model_names"

    name: Mapped[str] = mapped_column(primary_key=True)
    last_version: Mapped[int]


class Alias(Base):
    """A movable label, such as `production`, on one version of a name."""

    __tablename__ = "aliases"

    name: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    model_id: Mapped[str] = mapped_column(sa.ForeignKey(Model.id), index=True)


class Worker(Base):
    """A worker process and its lease."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    slots: Mapped[list[Any]]
    """The device of each slot, such as `cpu` or `cuda:1`."""
    expires: Mapped[float]
    """When the worker counts as dead unless it has renewed this, by the database's clock."""
    started_at: Mapped[datetime] = mapped_column(default=utc_now)


class Garbage(Base):
    """A storage key whose files no other row owns: see `service.storage.garbage`."""

    __tablename__ = "garbage"

    key: Mapped[str] = mapped_column(primary_key=True)
    due: Mapped[float]
    """When the files may be removed, by the database's clock."""
    writer: Mapped[str | None]
    """The process that is writing the files, whose death makes them due at once."""
