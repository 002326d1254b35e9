"""Turning a table's rows into tensors, a block at a time."""

import numpy as np
import pyarrow as pa
import torch

from models.cells import Floats, cells_from_table, take_rows
from models.devices import make_resident, precision
from models.memory import allocate, map_in_threads, rows_per_block, spans
from models.predictor import Manifest
from models.rows import Rows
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
    numbers = (
        allocate((encoder.width, count), dtype).T
        if in_passes
        else allocate((count, encoder.width), dtype)
    )
    codes = allocate((count, len(encoder.categories)), np.int64)

    def encode(span: slice) -> None:
        cells = cells_from_table(take_rows(table, labelled.rows[span]), encoder.inputs)
        with np.errstate(over="ignore"):
            numbers[span], codes[span], _ = encoder.encode(cells)

    def column(values: Floats) -> torch.Tensor:
        return torch.from_numpy(values.astype(dtype))[:, None]

    map_in_threads(encode, list(spans(count, rows_per_block(len(encoder.inputs)))), count)
    rows = Rows(
        numbers=torch.from_numpy(numbers),
        codes=torch.from_numpy(codes),
        target=column((labelled.values - target.shift) / target.scale),
        weight=None if weights is None else column(weights),
        levels=encoder.levels,
        device=device,
    )
    return make_resident(rows)
