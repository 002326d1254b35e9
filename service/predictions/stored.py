"""Scoring a stored dataset of any size, a block at a time. These functions run in an assistant."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import Cells, Floats, Level, cells_from_table
from models.columns import Column
from models.encoder import Encoder
from models.errors import MAX_REPORTED, InvalidInputError, Notice, quote_names
from models.evaluation import evaluate, evaluate_constant
from models.memory import rows_per_block, spans, stack_blocks
from models.target import Labelled, as_labels
from service.datasets.files import as_json_rows, open_table
from service.datasets.lookup import find_dataset
from service.errors import ConflictError
from service.predictions.cache import ServedModel, own_models
from service.predictions.json_input import Input, missing_features
from service.predictions.outputs import as_table
from service.predictions.schemas import EvaluationRead, Options
from service.predictions.scoring import Scored, score
from service.reading import read_values
from service.resources import resources

LABELS = ("category", "text")
# Opening the dataset for each part costs as much as scoring a block of it.
BLOCKS_A_PART = 8


class Batch(NamedTuple):
    """One model and one dataset, fixed by id so that a moving name cannot change them midway."""

    model_id: str
    dataset_id: str
    parts: list[list[slice]]
    """The blocks to score in each call to an assistant."""


class _Stored(Column, frozen=True):
    """The little of a column's profile that is needed here. All of it takes long to validate."""

    whole: bool = False


class _Source:
    def __init__(self, reference: str) -> None:
        _, database, storage = resources()
        with database.begin() as session:
            self.dataset = find_dataset(session, reference)
        self.table = open_table(storage, self.dataset)
        self._stored = {c["name"]: _Stored.model_validate(c) for c in self.dataset.columns}

    def check(self, encoder: Encoder, extra: str | None) -> None:
        """The model's inputs are there, and so is the `extra` column if one is named."""
        names = [column.name for column in encoder.inputs] + ([] if extra is None else [extra])
        if absent := [name for name in names if name not in self._stored]:
            raise missing_features("The dataset", absent, None)
        wanted = {column.name: column for column in encoder.inputs}
        for feature in encoder.categories:
            column, stored = wanted[feature.column], self._stored[feature.column]
            if column.type in LABELS and stored.type not in LABELS:
                for level in feature.code_of:
                    self._refuse_if_lost(level, column)

    def _refuse_if_lost(self, level: Level, wanted: Column) -> None:
        """As a number, the level `1.10` became 1.1 and `NA` a blank, and cannot be told again."""
        stored = self._stored[wanted.name]
        with suppress(InvalidInputError):
            typed = read_values([level], stored)
            if self._retype(typed, wanted)[0].as_py() == level:
                return
            if not pc.any(pc.is_in(self.table[wanted.name], typed)).as_py():
                return
            raise ConflictError(
                "type_conflict",
                f"The dataset holds {wanted.name!r} as a {stored.type}, which has lost the model's "
                f"level {quote_names([level])}. Upload it with type={wanted.name}:category.",
            )

    def _retype(self, cells: pa.Array, wanted: Column) -> pa.Array:
        values = [row["value"] for row in as_json_rows(pa.table({"value": cells}))]
        if words := self._stored[wanted.name].notation.booleans:
            values = [None if value is None else words[value] for value in values]
        return read_values(values, wanted)

    def column(self, wanted: Column, span: slice) -> pa.Array | pa.ChunkedArray:
        """The dataset typed its columns by itself, and may have done so unlike the model's."""
        stored, cells = self._stored[wanted.name], self.table[wanted.name][span]
        if stored.type == wanted.type and not (wanted.notation.missing and wanted.type in LABELS):
            return cells
        distinct = pc.unique(cells)
        places = pc.index_in(cells, distinct)
        try:
            return self._retype(distinct, wanted).take(places)
        except InvalidInputError as error:
            value = error.errors[0].value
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

    def cells(self, encoder: Encoder, span: slice) -> Cells:
        table = pa.table({column.name: self.column(column, span) for column in encoder.inputs})
        return cells_from_table(table, encoder.inputs)

    def score(self, model: ServedModel, span: slice, options: Options) -> Scored:
        cells = self.cells(model.predictor.manifest.encoder, span)
        return score(model, Input(cells, self._ids(options, span)), options)

    def _ids(self, options: Options, span: slice) -> pa.ChunkedArray | None:
        if options.id_column is None:
            return None
        ids = self.table[options.id_column][span]
        return ids.cast(pa.int64(), safe=False) if self._stored[options.id_column].whole else ids


def plan_batch(reference: str, dataset: str, options: Options) -> tuple[Batch, list[Notice]]:
    """Find the faults and the warnings, since neither can be sent once the answer has begun."""
    model, source = own_models().load(reference), _Source(dataset)
    encoder, blocks = model.predictor.manifest.encoder, source.blocks(model)
    source.check(encoder, options.id_column)
    warnings = {
        w: None for span in blocks for w in encoder.warnings_about(source.cells(encoder, span))
    }
    size = 1 if options.explain else BLOCKS_A_PART
    parts = [blocks[span] for span in spans(len(blocks), size)]
    return Batch(model.id, source.dataset.id, parts), list(warnings)[:MAX_REPORTED]


def score_blocks(model_id: str, dataset_id: str, blocks: list[slice], options: Options) -> pa.Table:
    model, source = own_models().by_id(model_id), _Source(dataset_id)
    return pa.concat_tables(as_table(source.score(model, span, options)) for span in blocks)


def evaluate_on(reference: str, dataset: str) -> EvaluationRead:
    model, source = own_models().load(reference), _Source(dataset)
    manifest, rows = model.predictor.manifest, source.dataset.rows
    source.check(manifest.encoder, manifest.target.column.name)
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

    def known_responses(span: slice) -> Floats:
        scored = source.score(model, span, Options())
        warnings.update(dict.fromkeys(scored.warnings))
        return np.compress(~np.isnan(truth[span]), scored.responses, axis=0)

    blocks = map(known_responses, source.blocks(model))
    responses = stack_blocks(blocks, len(known), len(manifest.target.classes or [0]))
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
