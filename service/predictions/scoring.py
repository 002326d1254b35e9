"""The one scoring function."""

from typing import Any

import numpy as np
import orjson

from models.cells import Cells
from models.errors import TooLargeError
from service.predictions.cache import ServedModel


def score(model: ServedModel, cells: Cells, max_rows: int) -> bytes:
    if len(cells.numbers) > max_rows:
        raise TooLargeError(
            "too_many_rows",
            f"The request has {len(cells.numbers):,} rows, past the limit of {max_rows:,}.",
        )
    responses, warnings = model.predictor.predict(cells)
    answer: dict[str, Any] = {"model_id": model.id}
    if classes := model.predictor.manifest.target.classes:
        answer["predictions"] = [classes[index] for index in responses.argmax(axis=1).tolist()]
        answer["classes"] = classes
        answer["probabilities"] = np.ascontiguousarray(responses)
    else:
        answer["predictions"] = responses.ravel()
    answer["warnings"] = [warning.model_dump() for warning in warnings]
    return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
