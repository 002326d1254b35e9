"""Turning a table's rows into tensors, a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from models.cells import FloatArray, InputBatch, cells_of_rows
from models.columns import Column
from models.devices import make_resident, precision
from models.errors import GradfitWarning
from models.linear.expansion import is_worth_expanding
from models.linear.problem import LinearProblem
from models.memory import Matrix, Order, fits_in_memory, map_in_threads, rows_per_block
from models.predictor import Manifest
from models.rows import Rows
from models.spec import JobSpec
from models.splits import ByGroup, IndexArray
from models.target import Labelled
from models.unencoded import UnencodedRows


class _Layout(NamedTuple):
    columns: int
    dtype: DTypeLike
    order: Order


def encode_rows(
    table: pa.Table,
    labelled: Labelled,
    weights: FloatArray | None,
    manifest: Manifest,
    device: torch.device,
) -> Rows:
    encoder, target, count = manifest.encoder, manifest.target, len(labelled.rows)
    precise = precision(spec := manifest.spec, device.type)
    dtype = np.float64 if precise == torch.float64 else np.float32
    # Whole passes are twice as fast over columns, and batches are gathered faster from rows.
    in_passes = spec.model.type == "linear" and not isinstance(spec.training.batch_size, int)
    numeric = [column for column in encoder.inputs if column.type in ("number", "datetime")]
    layout = _Layout(encoder.width, dtype, "F" if in_passes else "C")
    encode_numbers = partial(_in_blocks, encoder.encode_numbers, table, numeric, layout)
    others = [column for column in encoder.inputs if column.type != "number"]
    layout = _Layout(len(encoder.categories), np.int64, "C")
    values = (labelled.values - target.shift) / target.scale
    rows = Rows(
        numbers=torch.empty(count, encoder.width, dtype=precise, device="meta"),
        codes=_in_blocks(encoder.encode_levels, table, others, layout, labelled.rows),
        target=torch.from_numpy(values.astype(dtype, copy=False))[:, None],
        weight=None,
        levels=encoder.levels,
        device=device,
        fold=_members_folds(labelled, spec),
    )
    if _is_not_worth_keeping(rows, manifest):
        places = torch.from_numpy(labelled.rows)
        return weighted(UnencodedRows(**vars(rows), places=places, encode=encode_numbers), weights)
    return weighted(make_resident(replace(rows, numbers=encode_numbers(labelled.rows))), weights)


def _is_not_worth_keeping(rows: Rows, manifest: Manifest) -> bool:
    """Least squares reads the rows so few times that a scratch file costs more than it saves."""
    is_large = rows.device.type == "cpu" and not fits_in_memory(rows.numbers.nbytes)
    return (
        is_large
        and manifest.spec.is_solved
        and is_worth_expanding(LinearProblem(rows, manifest.loss))
    )


def _in_blocks(
    encode: Callable[[InputBatch, list[GradfitWarning]], NDArray[Any]],
    table: pa.Table,
    inputs: list[Column],
    layout: _Layout,
    places: IndexArray,
) -> Tensor:
    table = table.select([column.name for column in inputs])

    @np.errstate(over="ignore")
    def encoded(span: slice) -> NDArray[Any]:
        cells = cells_of_rows(table, inputs, places[span])
        return np.asarray(encode(cells, []), layout.dtype, layout.order)

    parts = _ascending_spans(places, rows_per_block(len(inputs))) if inputs else []
    if len(parts) == 1:
        return torch.from_numpy(encoded(*parts))
    matrix = Matrix(len(places), *layout)
    map_in_threads(lambda span: matrix.put(span.start, encoded(span)), parts, len(places))
    return torch.from_numpy(matrix.finish())


def weighted(rows: Rows, weights: FloatArray | None) -> Rows:
    if weights is None:
        return rows
    column = torch.tensor(weights, dtype=rows.target.dtype)[:, None]
    return replace(rows, weight=column.to(rows.target.device))


def _ascending_spans(rows: IndexArray, size: int) -> list[slice]:
    turns = (np.flatnonzero(rows[1:] < rows[:-1]) + 1).tolist()
    starts = sorted({*range(0, len(rows), size), *turns, len(rows)})
    return [slice(*ends) for ends in pairwise(starts)]


def _members_folds(labelled: Labelled, spec: JobSpec) -> Tensor | None:
    """An ensemble's folds keep groups together, if each member can have one."""
    members = spec.model.members or 1
    if labelled.groups is None or not 1 < members <= np.count_nonzero(np.bincount(labelled.groups)):
        return None
    return torch.from_numpy(ByGroup(labelled.groups, spec.seed).folds(members))[:, None]
