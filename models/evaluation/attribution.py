"""Explanations: each input column's contribution to a prediction, and its overall importance.

Contributions are measured from a reference row, which has the training mean of every number and an
average level of every category.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.data.arrays import FloatArray
from models.data.target import Target
from models.data.tensors import EncodedRows
from models.features.preprocessor import Preprocessor
from models.network import ExplanationUnavailableError, Network

IMPORTANCE_SAMPLE_ROWS = 256


class Explanation(NamedTuple):
    """A base value and contributions for each row, which add up to its prediction.

    For a classifier they add up to the logit of the positive class, or beyond two classes of the
    predicted one. For a Poisson regression they add up to the prediction's logarithm.
    """

    base_values: FloatArray
    contributions: FloatArray
    """(rows, the model's input columns)"""


def explain(
    network: Network,
    preprocessor: Preprocessor,
    target: Target,
    numbers: Tensor,
    codes: Tensor,
    *,
    precise: bool = True,
) -> Explanation:
    """Sum the network's attributions by input column, in the target's own units."""
    means = [[feature.reference for feature in preprocessor.numeric_features]]
    reference = (
        torch.tensor(means, dtype=numbers.dtype).to(numbers.device),
        codes.new_full((1, codes.shape[1]), preprocessor.levels),
    )
    base_values, by_feature = network.attribute(numbers, codes, reference, precise=precise)
    by_column = torch.zeros(len(numbers), len(preprocessor.inputs), dtype=torch.float64)
    by_column.index_add_(1, torch.tensor(preprocessor.feature_inputs), by_feature)
    base_values = base_values * target.output_sign
    by_column *= target.output_sign
    transform = target.transform
    return Explanation(transform.inverse(base_values.numpy()), by_column.numpy() * transform.unit)


def measure_importance(
    network: Network, preprocessor: Preprocessor, target: Target, rows: EncodedRows
) -> dict[str, float]:
    """Each input column's share of the mean absolute deviation of the contributions.

    It is empty for a network that cannot explain its predictions.
    """
    sample = rows.sample(IMPORTANCE_SAMPLE_ROWS).on_device()
    try:
        _, contributions = explain(
            network, preprocessor, target, sample.numbers, sample.codes, precise=False
        )
    except ExplanationUnavailableError:
        return {}
    deviations = np.abs(contributions - contributions.mean(axis=0)).mean(axis=0)
    shares = (deviations / (deviations.sum() or 1.0)).tolist()
    return {column.name: share for column, share in zip(preprocessor.inputs, shares, strict=True)}
