from datetime import datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, Field, JsonValue, model_validator

from models.spec import Section
from service.db.pagination import PageQuery
from service.db.tables import Status, TrialStatus
from service.jobs.schemas import JobCreate, JobError
from service.registry.names import ModelName

MAX_TRIALS = 1000
USUAL_TRIALS = 20
MAX_CHOICES = 100
MAX_DIMENSIONS = 20

Losses = Literal["loss", "mse", "rmse", "mae", "log_loss"]
Gains = Literal["r2", "accuracy", "precision", "recall", "f1", "roc_auc"]
Parameters = dict[str, JsonValue]


def higher_is_better(metric: str) -> bool:
    return metric in get_args(Gains)


class Range(Section):
    """Of whole numbers, for a setting that takes only those."""

    low: float = Field(ge=-1e30)
    high: float = Field(le=1e30)
    log: bool = Field(default=False, description="Give each order of magnitude the same chance")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        return self


class Choices(Section):
    choices: list[JsonValue] = Field(min_length=1, max_length=MAX_CHOICES)


Space = dict[str, Range | Choices]


class Budget(Section):
    """Whichever runs out first ends the trials."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    seconds: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        default=None, description="From the first trial's start. Training the winner comes after"
    )


class SearchCreate(Section):
    job: JobCreate
    name: ModelName | None = Field(default=None, description="The winner's; or else the job's")
    space: Space | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_DIMENSIONS,
        description="By setting, such as `training.learning_rate`. A good one if left out",
    )
    metric: Losses | Gains | None = Field(
        default=None, description="If left out: `rmse`, `log_loss`, or the job's own other loss"
    )
    budget: Budget = Field(default=Budget(), description=f"{USUAL_TRIALS} trials if left out")


class SearchQuery(PageQuery):
    status: Status | None = None
    name: ModelName | None = None


class TrialRead(BaseModel, from_attributes=True):
    number: int
    job_id: str | None = Field(description="None if its parameters made no valid job")
    status: TrialStatus
    parameters: Parameters
    score: float | None = Field(description="On the rows that trials are ranked by")
    seconds: float | None
    error: JobError | None


class SearchSummary(BaseModel, from_attributes=True):
    id: str
    name: str
    dataset_id: str
    status: Status
    metric: str
    budget: Budget
    job_id: str | None = Field(description="The job that trains the winner, once there is one")
    model_id: str | None
    estimate: dict[str, float | None] | None = Field(
        description="The winner's figures on rows that no trial saw: what to expect of new data"
    )
    error: JobError | None
    created_at: datetime
    finished_at: datetime | None


class SearchRead(SearchSummary):
    space: Space
    leaderboard: list[TrialRead] = Field(description="Best first, then the trials with no score")
