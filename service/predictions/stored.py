"""Scoring a stored dataset of any size, a block at a time. These functions run in an assistant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import Floats, cells_from_table
from models.columns import Column
from models.errors import MAX_REPORTED, InvalidInputError, Notice, quote_names
from models.evaluation import evaluate, evaluate_constant
from models.memory import allocate, rows_per_block, spans
from models.target import Labelled, as_labels
from service.datasets.files import as_json_rows, open_table
from service.datasets.operations import find_dataset
from service.datasets.schemas import DatasetRead
from service.predictions.answering import own_models
from service.predictions.cache import ServedModel
from service.predictions.json_input import Input, missing_features
from service.predictions.outputs import as_table
from service.predictions.schemas import EvaluationRead, Options
from service.predictions.scoring import Scored, score
from service.reading import read_values
from service.resources import resources


class Batch(NamedTuple):
    """One model and one dataset, fixed by id so that a moving name cannot change them midway."""

    model_id: str
    dataset_id: str
    blocks: list[slice]


class _Source:
    def __init__(self, reference: str) -> None:
        _, database, storage = resources()
        with database.begin() as session:
            row = find_dataset(session, reference)
        self.dataset, self.table = DatasetRead.model_validate(row), open_table(storage, row)
        self._stored = {column.name: column for column in self.dataset.columns}

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self._stored]:
            raise missing_features("The dataset", absent, None)

    def column(self, wanted: Column, span: slice) -> pa.Array | pa.ChunkedArray:
        """The dataset typed its columns by itself, and may have done so unlike the model's."""
        stored, cells = self._stored[wanted.name], self.table[wanted.name][span]
        has_markers = wanted.notation.missing and wanted.type in ("category", "text")
        if stored.type == wanted.type and not has_markers:
            return cells
        distinct = pc.unique(cells)
        values = [row["value"] for row in as_json_rows(pa.table({"value": distinct}))]
        if words := stored.notation.booleans:
            values = [None if value is None else words[value] for value in values]
        places = pc.index_in(cells, distinct)
        try:
            return read_values(values, wanted).take(places)
        except InvalidInputError as error:
            value = values[error.errors[0].row or 0]
            row = span.start + pc.index(places, error.errors[0].row).as_py()
            message = f"Row {row} holds {quote_names([value])}, which is not a {wanted.type}."
            fault = error.errors[0].model_copy(update={"row": row, "message": message})
            raise InvalidInputError(
                error.code, f"Column {wanted.name!r}: {message}", [fault]
            ) from None

    def blocks(self, model: ServedModel) -> list[slice]:
        manifest = model.predictor.manifest
        width = len(manifest.encoder.inputs) + len(manifest.target.classes or ())
        return list(spans(self.dataset.rows, rows_per_block(width)))

    def score(self, model: ServedModel, span: slice, options: Options) -> Scored:
        inputs = model.predictor.manifest.encoder.inputs
        table = pa.table({column.name: self.column(column, span) for column in inputs})
        return score(
            model, Input(cells_from_table(table, inputs), self._ids(options, span)), options
        )

    def _ids(self, options: Options, span: slice) -> pa.ChunkedArray | None:
        if options.id_column is None:
            return None
        ids = self.table[options.id_column][span]
        return ids.cast(pa.int64(), safe=False) if self._stored[options.id_column].whole else ids


def plan_batch(reference: str, dataset: str, options: Options) -> Batch:
    """Find every fault that can be found before the answer starts."""
    model, source = own_models().load(reference), _Source(dataset)
    inputs, blocks = model.predictor.manifest.encoder.inputs, source.blocks(model)
    source.require(
        [c.name for c in inputs] + [options.id_column or ""] * (options.id_column is not None)
    )
    for span in blocks:
        for column in inputs:
            source.column(column, span)
    return Batch(model.id, source.dataset.id, blocks)


def score_block(batch: Batch, span: slice, options: Options) -> tuple[pa.Table, list[Notice]]:
    scored = _Source(batch.dataset_id).score(own_models().load(batch.model_id), span, options)
    return as_table(scored), scored.warnings


def evaluate_on(reference: str, dataset: str) -> EvaluationRead:
    model, source = own_models().load(reference), _Source(dataset)
    manifest, rows = model.predictor.manifest, source.dataset.rows
    source.require([column.name for column in (*manifest.encoder.inputs, manifest.target.column)])
    truth = np.concatenate([_truth(model, source, span) for span in source.blocks(model)])
    known = np.flatnonzero(~np.isnan(truth))
    if not len(known):
        detail = f"No row has a value of {manifest.target.column.name!r} that the model knows."
        raise InvalidInputError("invalid_target", detail)

    warnings: dict[Notice, None] = {}
    if len(known) < rows:
        message = f"{rows - len(known):,} of {rows:,} rows were left out: their target is missing"
        unknown = ", or is a class that the model never saw." if manifest.target.classes else "."
        warnings[Notice(code="rows_without_target", message=message + unknown)] = None
    responses = allocate((len(known), len(manifest.target.classes or [0])), np.float64)
    for span in source.blocks(model):
        scored, (start, stop) = (
            source.score(model, span, Options()),
            known.searchsorted([span.start, span.stop]),
        )
        responses[start:stop] = scored.responses[known[start:stop] - span.start]
        warnings |= dict.fromkeys(scored.warnings)
    labelled = Labelled(known, truth[known], None)
    return EvaluationRead(
        model_id=model.id,
        dataset_id=source.dataset.id,
        rows=len(known),
        metrics=evaluate(manifest, labelled, responses),
        baseline=evaluate_constant(manifest, labelled, fitted_on=labelled),
        warnings=list(warnings)[:MAX_REPORTED],
    )


def _truth(model: ServedModel, source: _Source, span: slice) -> Floats:
    """The target or the index of its class, and NaN where there is neither."""
    target = model.predictor.manifest.target
    cells = source.column(target.column, span)
    if target.classes is None:
        values: Floats = cells.to_numpy(zero_copy_only=False)
        return np.where(np.isin(values, target.column.notation.missing_numbers), np.nan, values)
    distinct = pc.unique(cells).drop_null()
    index_of = {label: index for index, label in enumerate(target.classes)}
    indexes = [index_of.get(label) for label in as_labels(distinct.to_pylist(), target.column)]
    found = pa.array(indexes, pa.float64()).take(pc.index_in(cells, distinct))
    return np.asarray(found.to_numpy(zero_copy_only=False))
