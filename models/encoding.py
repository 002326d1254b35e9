"""Turning a table's rows into tensors, a block at a time."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch

from models.cells import Floats, cells_from_table, take_rows
from models.devices import make_resident, precision
from models.memory import Matrix, map_in_threads, rows_per_block
from models.predictor import Manifest
from models.rows import Rows
from models.spec import JobSpec
from models.splits import ByGroup, Indexes
from models.target import Labelled


def encode_rows(
    table: pa.Table,
    labelled: Labelled,
    weights: Floats | None,
    manifest: Manifest,
    device: torch.device,
) -> Rows:
    encoder, target, count = manifest.encoder, manifest.target, len(labelled.rows)
    dtype = np.float64 if precision(manifest.spec, device.type) == torch.float64 else np.float32
    table = table.select([column.name for column in encoder.inputs])
    # Whole passes are twice as fast over columns, and batches are gathered faster from rows.
    in_passes = manifest.spec.model.type == "linear" and not isinstance(
        manifest.spec.training.batch_size, int
    )
    numbers = Matrix(count, encoder.width, dtype, by_column=in_passes)
    codes = Matrix(count, len(encoder.categories), np.int64)

    @np.errstate(over="ignore")
    def encode(span: slice) -> None:
        encoded = encoder.encode(
            cells_from_table(take_rows(table, labelled.rows[span]), encoder.inputs)
        )
        numbers.put(span.start, encoded.numbers)
        codes.put(span.start, encoded.codes)

    map_in_threads(
        encode, _ascending_spans(labelled.rows, rows_per_block(len(encoder.inputs))), count
    )
    rows = Rows(
        numbers=torch.from_numpy(numbers.finish()),
        codes=torch.from_numpy(codes.finish()),
        target=torch.from_numpy(
            ((labelled.values - target.shift) / target.scale).astype(dtype, copy=False)
        )[:, None],
        weight=None,
        levels=encoder.levels,
        device=device,
        fold=_members_folds(labelled, manifest.spec),
    )
    return weighted(make_resident(rows), weights)


def weighted(rows: Rows, weights: Floats | None) -> Rows:
    if weights is None:
        return rows
    column = torch.tensor(weights, dtype=rows.target.dtype)[:, None]
    return replace(rows, weight=column.to(rows.target.device))


def _ascending_spans(rows: Indexes, size: int) -> list[slice]:
    turns = (np.flatnonzero(rows[1:] < rows[:-1]) + 1).tolist()
    starts = sorted({*range(0, len(rows), size), *turns, len(rows)})
    return [slice(*ends) for ends in pairwise(starts)]


def _members_folds(labelled: Labelled, spec: JobSpec) -> torch.Tensor | None:
    """An ensemble's folds keep groups together, if each member can have one."""
    members = spec.model.members or 1
    if labelled.groups is None or not 1 < members <= np.count_nonzero(np.bincount(labelled.groups)):
        return None
    return torch.from_numpy(ByGroup(labelled.groups, spec.seed).folds(members))[:, None]
