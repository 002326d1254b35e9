"""What a job learns from: its table, any validation dataset, and any model to continue from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from models.cells import Level
from models.columns import Column, ColumnProfile
from models.errors import InvalidInputError
from models.predictor import Predictor
from models.selection import check_sample_weight
from models.spec import JobSpec
from service.datasets.files import open_table
from service.datasets.stored import StoredDataset
from service.db.tables import Dataset
from service.jobs.submission import profiles_of
from service.predictions.cache import process_model_cache
from service.runtime.resources import resources


class Source(NamedTuple):
    table: pa.Table
    columns: Sequence[ColumnProfile]
    validation_rows: int
    """So many rows at the table's end are the validation dataset's."""
    start: Predictor | None


def gather_source(dataset: Dataset, columns: Sequence[ColumnProfile], spec: JobSpec) -> Source:
    read = spec.columns_read
    wanted: dict[str, Column] = {column.name: column for column in columns if column.name in read}
    if spec.warm_start:
        start = process_model_cache().load(spec.warm_start).predictor
        manifest = start.manifest
        wanted |= {c.name: c for c in (*manifest.encoder.inputs, manifest.target.column)}
        stored = StoredDataset(dataset.id)
        stored.check(manifest.encoder, spec.target)
        table = stored.in_types_of(manifest)
        columns = [c.model_copy(update=dict(wanted.get(c.name, {}))) for c in columns]
    else:
        table, start = open_table(resources().storage, dataset), None
    if spec.validation.dataset_id is None:
        return Source(table, columns, 0, start)
    own = table.select(list(wanted))
    extra = _validation_rows(StoredDataset(spec.validation.dataset_id), own, wanted, spec)
    return Source(pa.concat_tables([own, extra]), columns, extra.num_rows, start)


def _validation_rows(
    stored: StoredDataset, own: pa.Table, wanted: dict[str, Column], spec: JobSpec
) -> pa.Table:
    """In the types of the training table, and without a target where its class is a new one."""
    rows, found = stored.dataset.rows, {c.name: c for c in profiles_of(stored.dataset)}
    check_sample_weight(spec, found)
    for name, column in wanted.items():
        if name in found:
            stored.refuse_lost_levels(column, _levels(own[name]))
    cells = {}
    for name, column in wanted.items():
        read = stored.targets if name == spec.target else stored.column
        cells[name] = read(column, slice(0, rows)) if name in found else pa.nulls(rows)
    extra = pa.table(cells).cast(own.schema)
    target = extra[spec.target]
    if spec.task == "classification":
        target = pc.if_else(pc.is_in(target, pc.unique(own[spec.target])), target, None)
    if target.null_count == rows:
        detail = f"No row of the validation dataset has a value of {spec.target!r} to compare with."
        raise InvalidInputError("invalid_target", detail)
    return extra.set_column(extra.column_names.index(spec.target), spec.target, target)


def _levels(cells: pa.ChunkedArray) -> Iterator[Level]:
    """Lazily, since few columns need theirs looked at."""
    yield from pc.unique(cells).to_pylist()
