"""The one scoring function behind every route and protocol, and the hook for observing it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import structlog

from models.data.arrays import FloatArray, IndexArray
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError
from models.evaluation.attribution import Explanation
from service.predictions.cache import ServedModel
from service.predictions.json_input import PredictionInputs
from service.predictions.schemas import PredictionOptions

log = structlog.get_logger()


class ScoredBatch(NamedTuple):
    """A model's results for a batch of rows, before any protocol has encoded them."""

    model: ServedModel
    options: PredictionOptions
    ids: Any
    """The values of `id_column`, as a list or an Arrow array; None without that option."""
    y_pred: FloatArray
    """Predictions of shape (rows, 1), or probabilities of shape (rows, classes)."""
    class_indices: IndexArray | None
    """For a classifier, the index of each row's predicted class."""
    intervals: FloatArray | None
    explanation: Explanation | None
    warnings: list[GradfitWarning]


class Observer(Protocol):
    """A callback for every batch that a prediction route scores.

    It is called in the process that did the scoring, before the response is sent: on the API's
    event loop, or as a pickled copy in a pool process. So it must be quick and picklable, keep its
    state outside itself, and leave its arguments unchanged. An error that it raises is logged, and
    does not fail the prediction.
    """

    def __call__(
        self, model: ServedModel, inputs: PredictionInputs, result: ScoredBatch, /
    ) -> None: ...


def score(
    model: ServedModel,
    inputs: PredictionInputs,
    options: PredictionOptions,
    observers: Sequence[Observer] = (),
) -> ScoredBatch:
    """Predict for a batch of rows, add what the options ask for, and call the observers."""
    predictor = model.predictor
    prediction = predictor.predict(inputs.cells)
    y_pred = prediction.y_pred
    class_indices = _choose_classes(model, y_pred, options.threshold)
    intervals = None
    if options.interval is not None:
        intervals = predictor.intervals(prediction, options.interval)
    explanation = predictor.explain(prediction) if options.explain else None
    warnings = [*inputs.warnings, *prediction.features.warnings][:MAX_REPORTED]
    result = ScoredBatch(
        model, options, inputs.ids, y_pred, class_indices, intervals, explanation, warnings
    )

    for observer in observers:
        try:
            observer(model, inputs, result)
        except Exception:
            log.exception("a prediction observer failed", model_id=model.id)
    return result


def _choose_classes(
    model: ServedModel, y_pred: FloatArray, threshold: float | None
) -> IndexArray | None:
    target = model.predictor.manifest.target
    if threshold is not None:
        positive = target.positive_index
        if positive is None:
            raise InvalidInputError("threshold_unavailable", "A threshold is for two classes only.")
        return np.where(y_pred[:, positive] >= threshold, positive, 1 - positive)
    if not target.classes:
        return None
    most_probable: IndexArray = y_pred.argmax(axis=1)
    return most_probable
