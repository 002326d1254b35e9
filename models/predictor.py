"""A trained model: the encoder, the network and the target's meaning, behind one call."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from models.cells import FloatArray, InputBatch
from models.encoder import Encoded, Encoder
from models.errors import CellError, InvalidInputError
from models.intervals import Calibration
from models.linear.design import affine
from models.linear.problem import to_host
from models.losses import Loss, build_loss
from models.memory import stack_blocks
from models.networks import Linear, Network
from models.rows import Rows
from models.spec import JobSpec
from models.target import Target

# Up to so many products, calling torch at all costs more than a linear model's arithmetic.
MOST_PRODUCTS_IN_NUMPY = 100_000


class Manifest(BaseModel, frozen=True):
    """Everything about a model but its weights."""

    spec: JobSpec
    encoder: Encoder
    target: Target
    calibration: Calibration | None = None

    @cached_property
    def loss(self) -> Loss:
        return build_loss(self.spec.model, len(self.target.classes or ()), self.target.scale)

    @cached_property
    def loss_in_own_units(self) -> Loss:
        return build_loss(self.spec.model, len(self.target.classes or ()), 1.0)


class Prediction(NamedTuple):
    responses: FloatArray
    """(rows, 1) predicted numbers, or (rows, classes) probabilities."""
    encoded: Encoded


@dataclass(frozen=True)
class Predictor:
    manifest: Manifest
    network: Network

    @cached_property
    def dtype(self) -> type[np.floating]:
        return np.float64 if next(self.network.parameters()).element_size() == 8 else np.float32

    @cached_property
    def size(self) -> int:
        """The number of weights, which is also about the work that one row takes."""
        return sum(tensor.numel() for tensor in self.network.state_dict().values())

    @cached_property
    def _arrays(self) -> tuple[FloatArray, FloatArray] | None:
        """Views of a linear model's weights."""
        network = self.network
        if isinstance(network, Linear) and network.weight.is_cpu and self.dtype is np.float64:
            return network.weight.detach().numpy(), network.intercept.detach().numpy()
        return None

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, cells: InputBatch) -> Prediction:
        numbers, codes, _ = encoded = self.manifest.encoder.encode(cells)
        products = (numbers.size + codes.size) * self.manifest.loss.outputs
        if products <= MOST_PRODUCTS_IN_NUMPY and self._arrays:
            responses = self.respond(affine(numbers, codes, *self._arrays))
        else:
            responses = self.respond(self.outputs(*self.as_tensors(encoded)))
        if np.count_nonzero(np.isfinite(responses)) < responses.size:
            raise _overflow(responses)
        return Prediction(responses, encoded)

    def as_tensors(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        numbers = encoded.numbers.astype(self.dtype, copy=False)
        return torch.from_numpy(numbers), torch.from_numpy(encoded.codes)

    def predict_rows(self, rows: Rows) -> FloatArray:
        blocks = rows.blocks(self.network.block_rows)
        return self.respond_to_all((self.outputs(b.numbers, b.codes) for b in blocks), len(rows))

    def respond_to_all(self, blocks: Iterable[Tensor], rows: int) -> FloatArray:
        return stack_blocks(
            map(self.respond, blocks), rows, len(self.manifest.target.classes or [0])
        )

    def outputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The one forward pass. The weights are frozen, so it records no gradients."""
        size = self.network.block_rows
        if numbers.shape[0] <= size or not numbers.is_cpu:
            return self.network.predict(numbers, codes)
        return torch.cat(
            list(map(self.network.predict, torch.split(numbers, size), torch.split(codes, size)))
        )

    def respond(self, outputs: Tensor | FloatArray) -> FloatArray:
        target, loss = self.manifest.target, self.manifest.loss
        if isinstance(outputs, np.ndarray) and not loss.has_link:
            responses = outputs
        else:
            responses = loss.response(to_host(torch.as_tensor(outputs))).numpy()
        if (target.scale, target.shift) == (1, 0):
            return responses
        return responses * target.scale + target.shift


def _overflow(responses: FloatArray) -> InvalidInputError:
    rows = np.flatnonzero(~np.isfinite(responses).all(axis=1))[:20]
    return InvalidInputError(
        "values_too_large",
        "Some rows hold values so far beyond the training data that the prediction overflows.",
        [CellError(row=row, message="The prediction is not finite.") for row in rows.tolist()],
    )
