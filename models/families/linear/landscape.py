"""The loss landscape of a linear model."""

import pyarrow as pa
import torch
from torch import Tensor

from models.data.arrays import rows_per_block
from models.data.tensors import EncodedRows
from models.errors import InvalidInputError, quote_names
from models.evaluation.equations import INTERCEPT
from models.families.base import no_landscape
from models.families.fitting import RowEncoder
from models.families.linear import design
from models.families.linear.network import LinearNetwork
from models.families.linear.settings import LinearSettings
from models.predictor import Predictor
from models.validation.partition import partition_table

CONTOUR_SAMPLE_ROWS = 20_000


class LinearLandscape:
    """The `LossLandscape` of a model with one output, on the rows that it learnt from."""

    def __init__(self, predictor: Predictor, table: pa.Table) -> None:
        manifest = predictor.manifest
        spec, target = manifest.spec, manifest.target
        if manifest.loss.outputs > 1:
            raise no_landscape()
        assert isinstance(predictor.network, LinearNetwork)
        self._manifest = manifest
        self._theta = predictor.network.theta.double()
        self.names = manifest.preprocessor.feature_names()
        if LinearSettings.of(spec.model).fit_intercept:
            self.names.append(INTERCEPT)
        labelled = partition_table(table, target.column, spec, known=target).served(spec)
        encoder = RowEncoder(table, manifest, torch.device("cpu"), torch.float64, "F")
        self._rows = encoder.encode(labelled, manifest.with_loss_weights(labelled).weights)

    def index_of(self, feature: str) -> int:
        if feature not in self.names:
            raise InvalidInputError(
                "unknown_feature",
                f"The model has no weight {quote_names([feature])}. "
                f"Its weights are {quote_names(self.names, 20)}.",
            )
        return self.names.index(feature)

    def along(self, index: int, changes: Tensor) -> Tensor:
        direction = torch.zeros_like(self._theta)
        direction[index] = 1
        numeric_features = self._manifest.preprocessor.numeric_features
        if index < len(numeric_features):
            # The feature is centred, so the intercept moves too if the unscaled one is to stay.
            direction[index] = numeric_features[index].scale
            direction[-1] = numeric_features[index].centre
        return self._losses(self._rows, self._theta + direction * changes)

    def around(self, weights: list[float], grids: dict[int, Tensor]) -> Tensor:
        points = torch.cartesian_prod(*grids.values())
        thetas = torch.zeros(len(self._theta), len(points), dtype=torch.float64)
        thetas[: len(weights)] = torch.tensor(weights, dtype=torch.float64)[:, None]
        thetas[list(grids)] = points.T
        losses = self._losses(self._rows.sample(CONTOUR_SAMPLE_ROWS), thetas)
        return losses.view([len(grid) for grid in grids.values()]).T

    def _losses(self, rows: EncodedRows, thetas: Tensor) -> Tensor:
        """The mean loss for each column of `thetas`."""
        total = thetas.new_zeros(thetas.shape[1])
        for block in rows.blocks(rows_per_block(len(total))):
            losses = self._manifest.loss.value(design.times(block, thetas), block.target)
            total += block.weigh(losses).sum(0)
        return total / len(rows)
