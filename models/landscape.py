"""A linear model's training loss, as some of its weights are moved."""

import pyarrow as pa
import torch
from torch import Tensor

from models.encoding import encode_rows
from models.equations import INTERCEPT
from models.errors import InvalidInputError, quote_names
from models.linear import design
from models.memory import rows_per_block
from models.networks import Linear
from models.partition import partition_table
from models.predictor import Predictor
from models.rows import Rows
from models.target import training_weights

CONTOUR_POINTS = 41
CONTOUR_ROWS = 20_000


class Landscape:
    def __init__(self, predictor: Predictor, table: pa.Table) -> None:
        manifest = self._manifest = predictor.manifest
        if not isinstance(predictor.network, Linear) or manifest.loss.outputs > 1:
            raise InvalidInputError(
                "not_linear", "Only a linear regression or binary classifier has a loss landscape."
            )
        self._theta = predictor.network.theta.double()
        self.names = (
            manifest.encoder.feature_names() + [INTERCEPT] * manifest.spec.model.fit_intercept
        )
        spec, target = manifest.spec, manifest.target
        part = partition_table(table, target.column, spec, known=target).served(spec)
        weights = training_weights(part, manifest.target, manifest.spec, like=part)
        self._rows = encode_rows(table, part, weights, manifest, torch.device("cpu"))

    def index_of(self, feature: str) -> int:
        if feature not in self.names:
            raise InvalidInputError(
                "unknown_feature",
                f"The model has no weight {quote_names([feature])}. "
                f"Its weights are {quote_names(self.names, 20)}.",
            )
        return self.names.index(feature)

    def along(self, index: int, changes: Tensor) -> Tensor:
        """The losses as one weight changes in its column's own units."""
        direction = torch.zeros_like(self._theta)
        direction[index] = 1
        if index < len(numbers := self._manifest.encoder.numbers):
            direction[index], direction[-1] = numbers[index].scale, numbers[index].centre
        return self._losses(self._rows, self._theta + direction * changes)

    def around(self, weights: list[float], grids: dict[int, Tensor]) -> Tensor:
        """The losses on a grid of two weights, as the optimizer sees them, the rest as given."""
        thetas = torch.zeros(len(self._theta), CONTOUR_POINTS**2, dtype=torch.float64)
        thetas[: len(weights)] = torch.tensor(weights, dtype=torch.float64)[:, None]
        thetas[list(grids)] = torch.cartesian_prod(*grids.values()).T
        losses = self._losses(self._rows.sample(CONTOUR_ROWS), thetas)
        return losses.view(CONTOUR_POINTS, CONTOUR_POINTS).T

    def _losses(self, rows: Rows, thetas: Tensor) -> Tensor:
        """One loss for each column of `thetas`."""
        total = thetas.new_zeros(thetas.shape[1])
        for block in rows.blocks(rows_per_block(len(total))):
            losses = self._manifest.loss.value(design.times(block, thetas), block.target)
            total += block.weigh(losses).sum(0)
        return total / len(rows)
