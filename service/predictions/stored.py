"""Scoring a stored dataset of any size, a block at a time. These functions run in an assistant."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.cells import FloatArray
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError
from models.evaluation import evaluate, evaluate_constant
from models.memory import rows_per_block, spans, stack_blocks
from models.target import Labelled
from service.datasets.stored import StoredDataset
from service.predictions.cache import ServedModel, process_model_cache
from service.predictions.json_input import Input
from service.predictions.outputs import as_table
from service.predictions.schemas import EvaluationRead, Options
from service.predictions.scoring import Scored, score

# Opening the dataset for each part costs as much as scoring a block of it.
BLOCKS_A_PART = 8
# Each column of a block has a fixed cost, so a wide table's blocks grow, up to so many times.
WIDE_BLOCK_ROWS, WIDENING = 4096, 8


class Batch(NamedTuple):
    """One model and one dataset, fixed by id so that a moving name cannot change them midway."""

    model_id: str
    dataset_id: str
    parts: list[list[slice]]
    """The blocks to score in each call to an assistant."""


def score_span(source: StoredDataset, model: ServedModel, span: slice, options: Options) -> Scored:
    cells = source.cells(model.predictor.manifest.encoder, span)
    return score(model, Input(cells, source.ids(options.id_column, span)), options)


def _blocks(source: StoredDataset, model: ServedModel) -> list[slice]:
    manifest = model.predictor.manifest
    width = len(manifest.encoder.inputs) + len(manifest.target.classes or ())
    size = rows_per_block(width)
    return list(spans(source.dataset.rows, max(size, min(WIDE_BLOCK_ROWS, WIDENING * size))))


def plan_batch(
    reference: str, dataset: str, options: Options
) -> tuple[Batch, list[GradfitWarning]]:
    """Find the faults and the warnings, since neither can be sent once the answer has begun."""
    model, source = process_model_cache().load(reference), StoredDataset(dataset)
    encoder, blocks = model.predictor.manifest.encoder, _blocks(source, model)
    source.check(encoder, options.id_column)
    with np.errstate(over="ignore"):
        warnings = {
            w: None for span in blocks for w in encoder.encode(source.cells(encoder, span)).warnings
        }
    size = 1 if options.explain else BLOCKS_A_PART
    parts = [blocks[span] for span in spans(len(blocks), size)]
    return Batch(model.id, source.dataset.id, parts), list(warnings)[:MAX_REPORTED]


def score_blocks(model_id: str, dataset_id: str, blocks: list[slice], options: Options) -> pa.Table:
    model, source = process_model_cache().by_id(model_id), StoredDataset(dataset_id)
    return pa.concat_tables(as_table(score_span(source, model, span, options)) for span in blocks)


def no_known_target(target: str) -> InvalidInputError:
    detail = f"No row has a value of {target!r} that the model knows."
    return InvalidInputError("invalid_target", detail)


def evaluate_on(reference: str, dataset: str) -> EvaluationRead:
    model, source = process_model_cache().load(reference), StoredDataset(dataset)
    manifest, rows = model.predictor.manifest, source.dataset.rows
    source.check(manifest.encoder, manifest.target.column.name)
    truth = np.concatenate([source.truth(manifest.target, span) for span in _blocks(source, model)])
    known = np.flatnonzero(~np.isnan(truth))
    if not len(known):
        raise no_known_target(manifest.target.column.name)

    warnings: dict[GradfitWarning, None] = {}
    if len(known) < rows:
        message = f"{rows - len(known):,} of {rows:,} rows were left out: their target is missing"
        unknown = ", or is a class that the model never saw." if manifest.target.classes else "."
        warnings[GradfitWarning(code="rows_without_target", message=message + unknown)] = None

    def known_responses(span: slice) -> FloatArray:
        scored = score_span(source, model, span, Options())
        warnings.update(dict.fromkeys(scored.warnings))
        return np.compress(~np.isnan(truth[span]), scored.responses, axis=0)

    blocks = map(known_responses, _blocks(source, model))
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
