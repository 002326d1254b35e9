"""Metrics as they are reported. `models.evaluation.scoring` computes them."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from models.data.schema import Label

# Metrics by name. An undefined one is None.
ScalarMetrics = dict[str, float | None]


class ClassScores(BaseModel):
    """The metrics of one class, against all the others."""

    label: Label
    precision: float
    recall: float
    f1: float
    support: float = Field(description="The rows of this class, or their total weight")


class RegressionScores(BaseModel):
    """A regression's metrics on one set of rows."""

    mse: float | None
    rmse: float | None
    mae: float | None
    r2: float | None
    loss: float | None = Field(description="The mean of the loss that the model was trained on")


class ClassificationScores(BaseModel):
    """A classifier's metrics on one set of rows."""

    positive_class: Label | None = Field(
        default=None, description="The class of `precision`, `recall` and `f1`; null beyond two"
    )
    accuracy: float
    log_loss: float
    precision: float
    recall: float
    f1: float = Field(description="Of the positive class, or the macro average beyond two")
    roc_auc: float | None = Field(description="One against the rest, averaged, beyond two classes")
    per_class: list[ClassScores]
    confusion_matrix: list[list[float]] | None = Field(
        description="A row for each actual class and a column for each predicted one"
    )

    @model_validator(mode="after")
    def _name_positive_class(self) -> Self:
        # Metrics that were stored without a positive class are those of the second class.
        if self.positive_class is None and len(self.per_class) == 2:
            self.positive_class = self.per_class[1].label
        return self


Scores = RegressionScores | ClassificationScores


class SplitScores(BaseModel):
    """Metrics on the training rows and on the held-out ones."""

    train: Scores
    validation: Scores | None = None


class Metrics(SplitScores):
    """All the metrics of a job."""

    baseline: SplitScores = Field(description="The same for the best constant prediction")
    folds: list[ScalarMetrics] | None = Field(
        default=None, description="Each fold's metrics, whose means are under `validation`"
    )
    spread: ScalarMetrics | None = Field(
        default=None, description="The standard deviation of each metric over the folds"
    )
    new_groups: Scores | None = Field(
        default=None, description="For entities that training never saw, where an id column repeats"
    )
    group_column: str | None = Field(default=None, description="The id column of `new_groups`")


class Candidate(BaseModel):
    """One of the models that `auto` compared."""

    type: str
    validation: ScalarMetrics
    seconds: float = Field(description="The time that validating it took")
    served: bool


def scalar_metrics(scores: Scores) -> ScalarMetrics:
    """The metrics that are single numbers."""
    return scores.model_dump(exclude={"positive_class", "per_class", "confusion_matrix"})
