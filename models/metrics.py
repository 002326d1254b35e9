"""Metrics, defined as scikit-learn defines them. An undefined one is None."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel, Field

from models.cells import FloatArray
from models.splits import IndexArray
from models.target import Label, Labelled

MAX_CONFUSION_CLASSES = 100


class ClassScores(BaseModel):
    label: Label
    precision: float
    recall: float
    f1: float
    support: float = Field(description="The rows of this class, or their total weight")


class RegressionScores(BaseModel):
    mse: float | None
    rmse: float | None
    mae: float | None
    r2: float | None
    loss: float | None = Field(description="The mean of the loss that the model was trained on")


class ClassificationScores(BaseModel):
    accuracy: float
    log_loss: float
    precision: float
    recall: float
    f1: float = Field(description="Of the second class, or the macro average beyond two")
    roc_auc: float | None = Field(description="One against the rest, averaged, beyond two classes")
    per_class: list[ClassScores]
    confusion_matrix: list[list[float]] | None = Field(
        description="A row for each actual class and a column for each predicted one"
    )


Scores = RegressionScores | ClassificationScores


class SplitScores(BaseModel):
    train: Scores
    validation: Scores | None = None


class Metrics(SplitScores):
    baseline: SplitScores = Field(description="The same for the best constant prediction")
    folds: list[dict[str, float | None]] | None = Field(
        default=None, description="Each fold's figures, whose means are under `validation`"
    )
    spread: dict[str, float | None] | None = Field(
        default=None, description="The standard deviation of each figure over the folds"
    )


class Candidate(BaseModel):
    """One of the models that `auto` compared."""

    type: str
    validation: dict[str, float | None]
    seconds: float = Field(description="The time that validating it took")
    served: bool


def figures(scores: Scores) -> dict[str, float | None]:
    """The scores that are single numbers."""
    return scores.model_dump(exclude={"per_class", "confusion_matrix"})


def over_folds(
    folds: Sequence[Scores], summarise: Callable[[list[float]], np.floating]
) -> dict[str, float | None]:
    """Each figure, from the folds in which it is defined."""
    defined = {
        name: [value for fold in folds if (value := getattr(fold, name)) is not None]
        for name in figures(folds[0])
    }
    return {name: _finite(float(summarise(own))) if own else None for name, own in defined.items()}


def score_regression(
    truth: Labelled, predicted: FloatArray, losses: FloatArray
) -> RegressionScores:
    def mean(values: FloatArray) -> float:
        return float(np.average(values, weights=truth.weights))

    errors = predicted - truth.values
    with np.errstate(all="ignore"):
        mse = mean(errors**2)
        variance = mean((truth.values - mean(truth.values)) ** 2)
        varies = truth.values.min() < truth.values.max() and variance > 0
        return RegressionScores(
            mse=_finite(mse),
            rmse=_finite(mse**0.5),
            mae=_finite(mean(np.abs(errors))),
            r2=_finite(1 - mse / variance) if varies else None,
            loss=_finite(mean(losses)),
        )


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def score_classification(
    truth: Labelled, probabilities: FloatArray, classes: list[Label]
) -> ClassificationScores:
    count, actual = len(classes), truth.values.astype(np.int64)
    pairs = actual * count + probabilities.argmax(axis=1)
    confusion = np.bincount(pairs, truth.weights, count**2).reshape(count, count)
    hits, support, claimed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    precision, recall = _ratio(hits, claimed), _ratio(hits, support)
    f1 = _ratio(2 * hits, support + claimed)
    averaged = np.array([1]) if count == 2 else np.flatnonzero(support + claimed)

    epsilon = np.finfo(np.float64).eps
    of_actual = probabilities[np.arange(len(actual)), actual].clip(epsilon, 1 - epsilon)
    areas = [
        _area_under_roc(actual == index, probabilities[:, index], truth.weights)
        for index in averaged
        if 0 < support[index] < support.sum()
    ]
    return ClassificationScores(
        accuracy=hits.sum() / support.sum(),
        log_loss=-np.average(np.log(of_actual), weights=truth.weights),
        precision=precision[averaged].mean(),
        recall=recall[averaged].mean(),
        f1=f1[averaged].mean(),
        roc_auc=np.mean(areas) if areas else None,
        per_class=[
            ClassScores(
                label=label, precision=precision[i], recall=recall[i], f1=f1[i], support=support[i]
            )
            for i, label in enumerate(classes)
        ],
        confusion_matrix=confusion.tolist() if count <= MAX_CONFUSION_CLASSES else None,
    )


def _ratio(part: FloatArray | IndexArray, whole: FloatArray | IndexArray) -> FloatArray:
    return part / np.where(whole > 0, whole, 1)


def _area_under_roc(
    positive: np.typing.NDArray[np.bool_], scores: FloatArray, weights: FloatArray | None
) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""

    def ranked(mask: np.typing.NDArray[np.bool_]) -> tuple[FloatArray, FloatArray]:
        if weights is None:
            return np.sort(scores[mask]), np.ones(mask.sum())
        order = np.argsort(scores[mask])
        return scores[mask][order], weights[mask][order]

    (positives, positive_weights), (negatives, negative_weights) = (
        ranked(positive),
        ranked(~positive),
    )
    below = np.concatenate([[0], np.cumsum(negative_weights)])
    beaten = below[negatives.searchsorted(positives, "left")]
    beaten += below[negatives.searchsorted(positives, "right")]
    return float(np.average(beaten, weights=positive_weights) / (2 * below[-1]))
