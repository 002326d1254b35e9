"""One fit: what a family is given, how it gets its rows as tensors, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from models.data.arrays import FloatArray, IndexArray, MatrixBuilder, Order, rows_per_block
from models.data.batch import InputBatch, batch_from_rows
from models.data.schema import Column
from models.data.target import LabelledRows, loss_weights
from models.data.tensors import EncodedRows, map_in_threads
from models.errors import GradfitWarning, TrainingError
from models.evaluation.equations import Equation
from models.features.outliers import (
    find_outliers,
    with_medians,
)
from models.network import Network
from models.predictor import Manifest, Predictor
from models.training import devices
from models.training.callbacks import Callback

MAX_WEIGHTS = 100_000_000


@dataclass(frozen=True)
class RowEncoder:
    """Turns rows of a table into tensors, a block at a time and in bounded memory."""

    table: pa.Table
    manifest: Manifest
    device: torch.device
    dtype: torch.dtype = torch.float32
    order: Order = "C"
    """Mini-batches are gathered faster from rows ("C"), and whole passes over columns ("F")."""

    @cached_property
    def _source(self) -> pa.Table:
        """The table, without its outliers if the job ignores them."""
        spec = self.manifest.spec
        if spec.preprocessing.outliers != "ignore":
            return self.table
        found = find_outliers(self.table, self.manifest.preprocessor.inputs, spec)
        return with_medians(self.table, found)

    def encode(self, labelled: LabelledRows, weights: FloatArray | None) -> EncodedRows:
        """The rows with these loss weights, on their device if they fit there."""
        rows = self.assemble(labelled, self.numbers(labelled.rows))
        return devices.move_if_room(rows).with_weights(weights)

    def assemble(self, labelled: LabelledRows, numbers: Tensor) -> EncodedRows:
        """The rows on the CPU, given their numeric features."""
        preprocessor = self.manifest.preprocessor
        codes = self._encode_in_blocks(
            preprocessor.encode_levels,
            preprocessor.categorical_inputs,
            labelled.rows,
            _Layout(len(preprocessor.vocabularies), np.int64, "C"),
        )
        y = self.manifest.target.transform.forward(labelled.y)
        target = torch.tensor(y, dtype=self.dtype)[:, None]
        return EncodedRows(numbers, codes, target, None, preprocessor.levels, self.device)

    def numbers(self, rows: IndexArray) -> Tensor:
        """The numeric features of the table's `rows`."""
        preprocessor = self.manifest.preprocessor
        dtype = np.float64 if self.dtype == torch.float64 else np.float32
        layout = _Layout(len(preprocessor.numeric_features), dtype, self.order)
        return self._encode_in_blocks(
            preprocessor.encode_numbers, preprocessor.numeric_inputs, rows, layout
        )

    def _encode_in_blocks(
        self,
        encode: Callable[[InputBatch, list[GradfitWarning]], NDArray[Any]],
        inputs: list[Column],
        rows: IndexArray,
        layout: "_Layout",
    ) -> Tensor:
        table = self._source.select([column.name for column in inputs])

        @np.errstate(over="ignore")
        def encode_block(span: slice) -> NDArray[Any]:
            features = encode(batch_from_rows(table, inputs, rows[span]), [])
            return np.asarray(features, layout.dtype, layout.order)

        blocks = _ascending_spans(rows, rows_per_block(len(inputs))) if inputs else []
        if len(blocks) == 1:
            return torch.from_numpy(encode_block(blocks[0]))
        matrix = MatrixBuilder(len(rows), layout.columns, layout.dtype, layout.order)
        map_in_threads(lambda span: matrix.put(span.start, encode_block(span)), blocks, len(rows))
        return torch.from_numpy(matrix.finish())


@dataclass(frozen=True)
class _Layout:
    columns: int
    dtype: DTypeLike
    order: Order


def _ascending_spans(rows: IndexArray, size: int) -> list[slice]:
    """Cut `rows` into spans of at most `size`, within each of which the indexes ascend."""
    descents = (np.flatnonzero(rows[1:] < rows[:-1]) + 1).tolist()
    bounds = sorted({*range(0, len(rows), size), *descents, len(rows)})
    return [slice(start, stop) for start, stop in pairwise(bounds)]


@dataclass(frozen=True)
class FitTask:
    """A request to train one network, on one fold or on all rows."""

    manifest: Manifest
    """The planned settings, with the preprocessor and the target already fitted."""
    table: pa.Table
    training: LabelledRows
    validation: LabelledRows | None
    device: torch.device
    callback: Callback
    warm_start: Network | None = None
    """A trained network of the same shape to continue from, which must be left as it is."""
    previous: Predictor | None = None
    """The first fold's model, in later fits. It may have seen the rows that are now held out, so
    it can only be a head start towards an optimum that does not depend on the start."""

    def row_encoder(self, dtype: torch.dtype = torch.float32, order: Order = "C") -> RowEncoder:
        return RowEncoder(self.table, self.manifest, self.device, dtype, order)

    def weights(self, labelled: LabelledRows) -> FloatArray | None:
        """The loss weights of some of the task's rows."""
        return loss_weights(labelled, self.manifest.target, self.manifest.spec, self.training)

    def encode(self, encoder: RowEncoder | None = None) -> tuple[EncodedRows, EncodedRows | None]:
        """The training rows and any validation rows, by default in single precision."""
        encoder = encoder or self.row_encoder()
        training = encoder.encode(self.training, self.weights(self.training))
        if self.validation is None:
            return training, None
        return training, encoder.encode(self.validation, self.weights(self.validation))


@dataclass(frozen=True)
class FitResult:
    """A trained network, with the encoded rows on which the job goes on to score it."""

    predictor: Predictor
    """Its manifest is the task's, with any hyperparameters that the fit has resolved."""
    training: EncodedRows
    validation: EncodedRows | None
    out_of_fold: FloatArray | None = None
    """For a model that validates itself: `y_pred` of each training row, made without that row."""
    bias: Mapping[str, float] = field(default_factory=dict)
    """By how much the mean losses of `out_of_fold` overstate those of the model that is served."""
    equations: Sequence[Equation] = ()
    warnings: list[GradfitWarning] = field(default_factory=list)
    best_epoch: int | None = None
    quick_refit: Callable[[Callback], tuple[LabelledRows, "FitResult"]] | None = None
    """Fits the training and validation rows together, sooner than a new fit would.

    It returns those rows in the order in which it encoded them, and the result.
    """


def check_size(weights: int) -> None:
    """Refuse to build a network with more weights than the limit."""
    if weights > MAX_WEIGHTS:
        raise TrainingError(
            "model_too_large",
            f"The model would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Use narrower layers, or exclude the columns with the most levels.",
        )
