"""What a job learns from: its table, any validation dataset, and any model to continue from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from models.data.batch import Level
from models.data.schema import Column, ColumnProfile, for_target
from models.errors import InvalidInputError
from models.pipeline.columns import check_sample_weight
from models.predictor import Predictor
from models.spec.job import JobSpec
from service.datasets.stored import StoredDataset
from service.db.tables import Dataset
from service.jobs.submission import profiles_of
from service.predictions.cache import process_model_cache


class TrainingData(NamedTuple):
    """The inputs of one job, read from storage."""

    table: pa.Table
    columns: Sequence[ColumnProfile]
    validation_rows: int
    """How many rows at the table's end come from the validation dataset."""
    warm_start: Predictor | None
    """The model to continue from."""


def load_training_data(
    dataset: Dataset, columns: Sequence[ColumnProfile], spec: JobSpec
) -> TrainingData:
    """Open a job's dataset, and append the rows of its validation dataset if it has one."""
    names = spec.columns_read
    warm_start = process_model_cache().load(spec.warm_start).predictor if spec.warm_start else None
    classes = warm_start.manifest.target.classes if warm_start else None
    columns = for_target(columns, spec.target, classes or ())
    stored = StoredDataset(dataset.id)
    needed: dict[str, Column] = {column.name: column for column in columns if column.name in names}
    if warm_start:
        # The earlier model fixes the type of every column that it reads.
        manifest = warm_start.manifest
        for column in (*manifest.preprocessor.inputs, manifest.target.column):
            needed[column.name] = column
        stored.check(manifest.preprocessor, spec.target)
        table = stored.in_types_of(manifest)
        columns = [
            profile.model_copy(update=dict(needed.get(profile.name, {}))) for profile in columns
        ]
    else:
        table = stored.with_target(needed[spec.target])

    if spec.validation.dataset_id is None:
        return TrainingData(table, columns, 0, warm_start)
    training = table.select(list(needed))
    validation = _read_validation(StoredDataset(spec.validation.dataset_id), training, needed, spec)
    table = pa.concat_tables([training, validation])
    return TrainingData(table, columns, validation.num_rows, warm_start)


def _read_validation(
    stored: StoredDataset, training: pa.Table, needed: dict[str, Column], spec: JobSpec
) -> pa.Table:
    """The validation dataset in the training table's types.

    A row whose class does not occur in the training table is left without a target.
    """
    rows = stored.dataset.rows
    available = {column.name: column for column in profiles_of(stored.dataset)}
    check_sample_weight(spec, available)
    for name, column in needed.items():
        if name in available:
            stored.refuse_lost_levels(column, _levels(training[name]))

    cells = {}
    for name, column in needed.items():
        if name not in available:
            cells[name] = pa.nulls(rows)
        else:
            cells[name] = stored.column(column, slice(0, rows))
    validation = pa.table(cells).cast(training.schema)

    target = validation[spec.target]
    if spec.task == "classification":
        is_known_class = pc.is_in(target, pc.unique(training[spec.target]))
        target = pc.if_else(is_known_class, target, None)
    if target.null_count == rows:
        detail = f"No row of the validation dataset has a value of {spec.target!r} to compare with."
        raise InvalidInputError("invalid_target", detail)
    return validation.set_column(validation.column_names.index(spec.target), spec.target, target)


def _levels(cells: pa.ChunkedArray) -> Iterator[Level]:
    """A column's distinct values. They are found lazily, since few columns need them."""
    yield from pc.unique(cells).to_pylist()
