"""The requests and responses of the search routes."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from models.data.schema import Label
from models.spec.search import Parameters, Space
from models.spec.sections import Section
from service.db.pagination import PageQuery
from service.db.tables import Status, TrialStatus
from service.jobs.schemas import JobCreate, JobError
from service.registry.names import ModelName

MAX_TRIALS = 1000
DEFAULT_TRIALS = 20
MAX_DIMENSIONS = 20

LowerIsBetter = Literal["loss", "mse", "rmse", "mae", "log_loss"]
HigherIsBetter = Literal["r2", "accuracy", "precision", "recall", "f1", "roc_auc"]


def higher_is_better(metric: str) -> bool:
    return metric in get_args(HigherIsBetter)


class Budget(Section):
    """The limits of a search. Whichever runs out first ends the trials."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    seconds: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        default=None, description="From the first trial's start. Training the winner comes after"
    )


class SearchCreate(Section):
    """A request to search for a job's best settings."""

    job: JobCreate
    name: ModelName | None = Field(default=None, description="The winner's; or else the job's")
    space: Space | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_DIMENSIONS,
        description="By setting, such as `training.learning_rate`. A good one if left out",
    )
    metric: LowerIsBetter | HigherIsBetter | None = Field(
        default=None, description="If left out: `rmse`, `log_loss`, or the job's own other loss"
    )
    budget: Budget = Field(default=Budget(), description=f"{DEFAULT_TRIALS} trials if left out")


class SearchQuery(PageQuery):
    """The filters of the list of searches."""

    status: Status | None = None
    name: ModelName | None = None


class TrialRead(BaseModel, from_attributes=True):
    """One trial of a search."""

    number: int
    job_id: str | None = Field(description="None if its parameters made no valid job")
    status: TrialStatus
    parameters: Parameters
    score: float | None = Field(description="On the rows that trials are ranked by")
    seconds: float | None
    error: JobError | None


class Winner(BaseModel):
    """The trial whose settings a search serves, which need not be the leaderboard's first."""

    trial: int = Field(description="Its number")
    reason: str


class SearchSummary(BaseModel, from_attributes=True):
    """A search, as lists show it."""

    id: str
    name: str
    dataset_id: str
    status: Status
    metric: str
    positive_class: Label | None = Field(description="The class of precision, recall and F1")
    budget: Budget
    winner: Winner | None = Field(description="Once the trials are over")
    job_id: str | None = Field(description="The job that trains the winner, once there is one")
    model_id: str | None
    estimate: dict[str, float | None] | None = Field(
        description="The winner's metrics, free of the leaderboard's luck: those of new data"
    )
    error: JobError | None
    created_at: datetime
    finished_at: datetime | None


class SearchRead(SearchSummary):
    """A search with its space and its leaderboard."""

    space: Space
    leaderboard: list[TrialRead] = Field(description="Best first, then the trials with no score")
