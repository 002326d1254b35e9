"""The one scoring function, behind every route and protocol."""

from typing import Any, NamedTuple

import numpy as np

from models.cells import FloatArray
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError
from models.explanation import Explanation, explain
from models.splits import IndexArray
from service.predictions.cache import ServedModel
from service.predictions.json_input import Input
from service.predictions.schemas import Options


class Scored(NamedTuple):
    model: ServedModel
    options: Options
    ids: Any
    responses: FloatArray
    """(rows, 1) predictions, or (rows, classes) probabilities."""
    chosen: IndexArray | None
    """The index of each row's class."""
    intervals: FloatArray | None
    explanation: Explanation | None
    warnings: list[GradfitWarning]


def score(model: ServedModel, given: Input, options: Options) -> Scored:
    predictor, manifest = model.predictor, model.predictor.manifest
    classes = manifest.target.classes
    responses, encoded = predictor.predict(given.cells)

    chosen = intervals = None
    if options.threshold is not None:
        if len(classes or ()) != 2:
            raise InvalidInputError("threshold_unavailable", "A threshold is for two classes only.")
        chosen = (responses[:, 1] >= options.threshold).astype(np.int64)
    elif classes:
        chosen = responses.argmax(axis=1)
    if options.interval is not None:
        if manifest.calibration is None:
            raise InvalidInputError(
                "interval_unavailable",
                "Intervals are for a regression that was trained with held-out rows.",
            )
        intervals = responses + np.array([-1, 1]) * manifest.calibration.half_width(
            options.interval
        )
        if manifest.spec.model.loss == "poisson":
            intervals = intervals.clip(min=0)
    explanation = explain(predictor, *predictor.as_tensors(encoded)) if options.explain else None
    warnings = [*given.warnings, *encoded.warnings][:MAX_REPORTED]
    return Scored(model, options, given.ids, responses, chosen, intervals, explanation, warnings)
