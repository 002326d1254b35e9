"""The requests and responses of the job routes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from models.errors import GradfitWarning
from models.evaluation.metrics import Candidate, Metrics
from models.spec.job import JobSpec
from models.spec.sections import Device
from models.training.history import MAX_RECORDED_STEPS, MAX_SHOWN_WEIGHTS
from models.validation.summary import ValidatedBy
from service.db.pagination import Id, Page, PageQuery
from service.db.tables import Status
from service.registry.names import ModelName


class JobCreate(JobSpec):
    """A request to train a model on a dataset."""

    dataset_id: str = Field(description="A dataset's id, or its name for the newest one")
    name: ModelName | None = Field(
        default=None, description="The model's name; jobs with the same name make its versions"
    )
    time_limit: float | None = Field(
        default=None, gt=0, le=1e9, description="Seconds that one attempt may run"
    )


class JobQuery(PageQuery):
    """The filters of the list of jobs."""

    status: Status | None = None
    dataset_id: Id | None = None
    search_id: Id | None = None
    name: ModelName | None = None


class JobError(BaseModel):
    """Why a job, a trial or a search failed."""

    code: str
    detail: str


class Progress(BaseModel):
    """How far a job has come."""

    epoch: int = Field(description="The last epoch in the history")
    epochs: int = Field(description="The most that will run")
    fit: int = Field(default=1, description="Folds, candidates and refits are fits of their own")
    fits: int = 1


class Outcome(BaseModel):
    """What a job that succeeded did with its rows."""

    training_rows: int = Field(description="The rows that the served weights learnt from")
    validation_rows: int
    validated_by: ValidatedBy | None = Field(
        default=None, description="How the held-out rows were chosen"
    )
    validation_summary: str | None = Field(default=None, description="The same, in a sentence")
    best_epoch: int | None = Field(description="The epoch that early stopping restored")
    comparison: list[Candidate] | None = Field(default=None, description="What `auto` compared")


class JobRead(BaseModel):
    """A training job."""

    id: str
    name: str
    dataset_id: str
    search_id: str | None
    status: Status
    device: Device
    progress: Progress
    model_id: str | None = Field(description="Once it has succeeded; a search's trial has none")
    metrics: Metrics | None
    outcome: Outcome | None
    error: JobError | None
    warnings: list[GradfitWarning]
    config: JobSpec = Field(description="The job with every default filled in")
    time_limit: float | None
    attempts: int
    worker_id: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class HistoryQuery(BaseModel, extra="forbid"):
    """The query parameters that choose a page of a job's history."""

    per: Literal["epoch", "step"] = Field(
        default="epoch",
        description=f"`step` gives each update, for runs of up to {MAX_RECORDED_STEPS:,}",
    )
    limit: int = Field(default=10_000, ge=1, le=10_000)
    cursor: int = Field(default=0, ge=0, le=2**53, description="Start after this epoch or step")


class HistoryItem(BaseModel):
    """One epoch or step of a job's history."""

    epoch: int
    step: int | None = Field(default=None, description="Only with `per=step`")
    train_loss: float = Field(description="Before each update, without the penalty")
    validation_loss: float | None = Field(description="After the epoch")
    gradient_norm: float = Field(description="Of the last batch, before clipping or normalising")
    learning_rate: float | None
    weights: list[float] | None = Field(
        default=None,
        description=f"After the update, for up to {MAX_SHOWN_WEIGHTS} weights. A linear model's "
        "are on the scaled features: numbers, then levels, then the intercept. Of two classes, "
        "they are for the logit of the second",
    )
    gradient: list[float] | None = None


HistoryPage = Page[HistoryItem]
