"""Predictions and metrics for a stored dataset of any size, a block of rows at a time.

These functions run in a pool process.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.data.arrays import FloatArray, rows_per_block, spans, stack_blocks
from models.data.target import LabelledRows
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError
from models.evaluation.scoring import LabelledPredictions
from service.datasets.stored import StoredDataset
from service.predictions.cache import ServedModel, process_model_cache
from service.predictions.json_input import PredictionInputs
from service.predictions.outputs import as_table
from service.predictions.schemas import EvaluationRead, PredictionOptions
from service.predictions.scoring import Observer, ScoredBatch, score

# Each call to a pool process opens the dataset again, which costs as much as scoring a block.
BLOCKS_PER_PART = 8
# Each column of a block has a fixed cost, so short blocks of a wide table are slow. They are
# lengthened towards this many rows, by at most this factor.
PREFERRED_BLOCK_ROWS = 4096
MAX_BLOCK_GROWTH = 8


class ScoringPlan(NamedTuple):
    """The steps in which to score a stored dataset.

    It holds ids rather than references, which could move to another model or dataset midway.
    """

    model_id: str
    dataset_id: str
    parts: list[list[slice]]
    """For each call to a pool process, the blocks of rows to score."""
    warnings: list[GradfitWarning]


def plan_scoring(
    model_reference: str, dataset_reference: str, options: PredictionOptions
) -> ScoringPlan:
    """Split a dataset into parts, and check all of its rows.

    Errors and warnings must be found now, since neither can be sent once the response has begun.
    """
    model = process_model_cache().load(model_reference)
    preprocessor = model.predictor.manifest.preprocessor
    source = StoredDataset(dataset_reference)
    source.read_as_input(preprocessor.inputs, model.parsing, options.id_column)
    blocks = _blocks(source, model)
    source.check(preprocessor, options.id_column)
    warnings: list[GradfitWarning] = []
    with np.errstate(over="ignore"):
        for span in blocks:
            warnings += preprocessor.transform(source.cells(preprocessor, span)).warnings
    # Explanations are slow and large, so they are sent a block at a time.
    blocks_per_part = 1 if options.explain else BLOCKS_PER_PART
    parts = [blocks[span] for span in spans(len(blocks), blocks_per_part)]
    return ScoringPlan(model.id, source.dataset.id, parts, _distinct(warnings))


def score_blocks(
    model_id: str,
    dataset_id: str,
    blocks: list[slice],
    options: PredictionOptions,
    observers: Sequence[Observer],
) -> pa.Table:
    """The table of predictions for one part of a `ScoringPlan`."""
    model = process_model_cache().by_id(model_id)
    source = StoredDataset(dataset_id)
    source.read_as_input(
        model.predictor.manifest.preprocessor.inputs, model.parsing, options.id_column
    )
    results = (score_span(source, model, span, options, observers) for span in blocks)
    return pa.concat_tables(map(as_table, results))


def score_span(
    source: StoredDataset,
    model: ServedModel,
    span: slice,
    options: PredictionOptions,
    observers: Sequence[Observer] = (),
) -> ScoredBatch:
    """Score a range of a dataset's rows."""
    cells = source.cells(model.predictor.manifest.preprocessor, span)
    inputs = PredictionInputs(cells, source.ids(options.id_column, span))
    return score(model, inputs, options, observers)


def evaluate_on(model_reference: str, dataset_reference: str) -> EvaluationRead:
    """A model's metrics on those rows of a dataset that have a usable target."""
    model = process_model_cache().load(model_reference)
    source = StoredDataset(dataset_reference)
    manifest = model.predictor.manifest
    classes = manifest.target.classes
    target = source.with_markers(manifest.target.column)
    source.read_as_input([*manifest.preprocessor.inputs, target], model.parsing)
    source.check(manifest.preprocessor, manifest.target.column.name)
    blocks = _blocks(source, model)
    y_true = np.concatenate([source.y_true(manifest.target, span) for span in blocks])
    has_target = ~np.isnan(y_true)
    rows = np.flatnonzero(has_target)
    if not len(rows):
        raise no_known_target(manifest.target.column.name)

    warnings: list[GradfitWarning] = []
    total = source.table.num_rows
    if len(rows) < total:
        message = f"{total - len(rows):,} of {total:,} rows were left out: their target is missing"
        message += ", or is a class that the model never saw." if classes else "."
        warnings.append(GradfitWarning(code="rows_without_target", message=message))

    def predict_block(span: slice) -> FloatArray:
        result = score_span(source, model, span, PredictionOptions())
        warnings.extend(result.warnings)
        return np.compress(has_target[span], result.y_pred, axis=0)

    width = manifest.target.prediction_width
    y_pred = stack_blocks(map(predict_block, blocks), len(rows), width)
    labelled = LabelledRows(rows, y_true[rows], None)
    scorer = manifest.scorer
    return EvaluationRead(
        model_id=model.id,
        dataset_id=source.dataset.id,
        rows=len(rows),
        metrics=scorer.score(LabelledPredictions(labelled, y_pred)),
        baseline=scorer.score(scorer.baseline(labelled, fitted_on=labelled)),
        warnings=_distinct(warnings),
    )


def no_known_target(target: str) -> InvalidInputError:
    detail = f"No row has a value of {target!r} that the model knows."
    return InvalidInputError("invalid_target", detail)


def _blocks(source: StoredDataset, model: ServedModel) -> list[slice]:
    manifest = model.predictor.manifest
    width = len(manifest.preprocessor.inputs) + len(manifest.target.classes or ())
    rows = rows_per_block(width)
    if rows < PREFERRED_BLOCK_ROWS:
        rows = min(PREFERRED_BLOCK_ROWS, MAX_BLOCK_GROWTH * rows)
    return list(spans(source.table.num_rows, rows))


def _distinct(warnings: list[GradfitWarning]) -> list[GradfitWarning]:
    """The first few different warnings, since many blocks may give the same one."""
    return list(dict.fromkeys(warnings))[:MAX_REPORTED]
