"""Actual and predicted values for the evaluation plots, with a caption that says whose they are.

These functions run in a pool process.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.batch import take_rows
from models.data.schema import Label
from models.data.target import Target
from models.errors import InvalidInputError
from models.evaluation.metrics import ClassificationScores
from models.evaluation.scoring import LabelledPredictions
from models.predictor import Manifest, Predictor
from models.validation.partition import partition_table
from service.datasets.stored import StoredDataset
from service.plots.training_data import as_trained, open_training_dataset
from service.predictions.cache import ServedModel, process_model_cache
from service.predictions.schemas import PredictionOptions
from service.predictions.stored import no_known_target, score_span
from service.registry.schemas import ModelRead

MAX_REGRESSION_ROWS = 2_000
MAX_CLASSIFICATION_ROWS = 10_000


class Caption(NamedTuple):
    """Sentences that say which rows a plot shows."""

    template: str
    """The text, with `{dataset}` in place of the name, which the plot may have to shorten."""
    dataset: str


class ScoredRows(NamedTuple):
    """A sample of a dataset's rows, as their targets and a model's predictions for them."""

    target: Target
    y_true: FloatArray
    """Each row's target value, or the index of its class."""
    y_pred: FloatArray
    """One column of predictions, or a column of probabilities for each class."""
    caption: Caption


class ConfusionMatrix(NamedTuple):
    """Counts of rows, with a row for each actual class and a column for each predicted one."""

    classes: list[Label]
    counts: FloatArray
    caption: Caption


def score_sample(model: ModelRead, dataset: str | None) -> ScoredRows:
    """A fixed random sample of `dataset`, or else of the rows that validated the model.

    For a model that keeps no held-out predictions, its training dataset stands in.
    """
    served = process_model_cache().load(model.id)
    held_out = served.predictor.held_out
    if dataset is None and held_out is not None:
        return _sample_held_out(model, served.predictor.manifest, held_out)
    return _predict_sample(model, served, dataset)


def _sample_held_out(
    model: ModelRead, manifest: Manifest, held_out: LabelledPredictions
) -> ScoredRows:
    labelled, y_pred = held_out
    rows = _sample(model, np.arange(len(y_pred)))
    count = f"{len(rows):,}" if len(rows) == len(y_pred) else f"A random {len(rows):,} of the"
    source = "the validation dataset" if model.validated_by == "dataset" else "{dataset}"
    text = f"{count} held-out rows of {source}, predicted by weights that had not trained on them."
    if model.validated_by == "time":
        text += " They are later than the training rows."
    if model.config.warm_start:
        text += " An earlier model may have seen them."
    if model.config.sample_weight:
        text += " The rows are not weighted."
    caption = Caption(text, model.lineage.dataset.name)
    return ScoredRows(manifest.target, labelled.y[rows], y_pred[rows], caption)


def _sample(model: ModelRead, rows: IndexArray) -> IndexArray:
    """As many of the rows as a plot shows, always the same ones."""
    max_rows = MAX_CLASSIFICATION_ROWS if model.classes else MAX_REGRESSION_ROWS
    if len(rows) <= max_rows:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))


def _predict_sample(model: ModelRead, served: ServedModel, dataset: str | None) -> ScoredRows:
    source = _open(model, dataset)
    manifest = served.predictor.manifest
    target = manifest.target.column.name
    is_training_dataset = source.dataset.id == model.lineage.dataset.id
    if not is_training_dataset:
        source.read_as_input(
            [*manifest.preprocessor.inputs, source.with_markers(manifest.target.column)],
            served.parsing,
        )
    source.check(manifest.preprocessor, target)
    if is_training_dataset:
        rows, provenance = _rows_of_training_dataset(*as_trained(served.predictor, source))
    else:
        rows = np.flatnonzero(_has_target(source.with_target(manifest.target.column), manifest))
        provenance = "The model was trained on another dataset."
    if not len(rows):
        raise no_known_target(target)

    total = len(rows)
    rows = _sample(model, rows)
    count = f"{total:,}" if len(rows) == total else f"A random {len(rows):,} of {total:,}"

    needed = source.table.select(
        [target, *(column.name for column in manifest.preprocessor.inputs)]
    )
    source.table = take_rows(needed, rows)
    try:
        y_true = source.y_true(manifest.target, slice(0, len(rows)))
        known = ~np.isnan(y_true)
        if not known.any():
            raise no_known_target(target)
        y_pred = score_span(source, served, slice(0, len(rows)), PredictionOptions()).y_pred
    except InvalidInputError as error:
        raise _renumbered(error, rows) from None

    text = f"{count} rows of {{dataset}}. {provenance}"
    if not known.all():
        text += f" {(~known).sum():,} are left out, having no target that the model knows."
    if manifest.spec.sample_weight:
        text += " The rows are not weighted."
    caption = Caption(text, source.dataset.name)
    return ScoredRows(manifest.target, y_true[known], y_pred[known], caption)


def confusion_matrix(model: ModelRead, dataset: str | None) -> ConfusionMatrix:
    """The confusion matrix on a sample of `dataset`, or else the one in the model's metrics."""
    scores = model.metrics.validation or model.metrics.train
    # The stored matrix is preferred, because it covers every row and needs no dataset.
    if dataset is None and isinstance(scores, ClassificationScores) and scores.confusion_matrix:
        counts = np.array(scores.confusion_matrix)
        return ConfusionMatrix(model.classes or [], counts, _caption_of_metrics(model, counts))
    sample = score_sample(model, dataset)
    classes = model.classes or []
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (sample.y_true.astype(np.int64), sample.y_pred.argmax(axis=1)), 1)
    return ConfusionMatrix(classes, counts, sample.caption)


def _caption_of_metrics(model: ModelRead, counts: FloatArray) -> Caption:
    rows = "Weighted rows" if model.config.sample_weight else f"{counts.sum():,.0f} rows"
    source = "the validation dataset" if model.config.validation.dataset_id else "{dataset}"
    trained = "had not trained" if model.metrics.validation else "trained"
    text = f"{rows} of {source}, predicted by weights that {trained} on them."
    if model.config.warm_start:
        text += " An earlier model may have seen them."
    return Caption(text, model.lineage.dataset.name)


def _open(model: ModelRead, dataset: str | None) -> StoredDataset:
    if dataset is not None:
        return StoredDataset(dataset)
    return open_training_dataset(model, " Name another with ?dataset_id=.")


def _rows_of_training_dataset(predictor: Predictor, table: pa.Table) -> tuple[IndexArray, str]:
    """The held-out rows, or the training rows if there are none, and a sentence that says which."""
    manifest = predictor.manifest
    spec = manifest.spec
    usable = _has_target(table, manifest)
    trained_on = usable
    # Splitting a long table takes seconds, so it is skipped if the model trained on every row.
    if not spec.refits or spec.validation.reserve or spec.sample_weight:
        trained_on = np.zeros_like(usable)
        trained_on[partition_table(table, manifest.target.column, spec).served(spec).rows] = True
    if spec.sample_weight:
        usable = usable & (table[spec.sample_weight].to_numpy() > 0)
    held_out = np.flatnonzero(usable & ~trained_on)
    if not len(held_out):
        return np.flatnonzero(trained_on), "The model trained on them, so new rows may fare worse."
    if spec.warm_start:
        return held_out, "They were held out, but an earlier model may have seen them."
    return held_out, "They were held out: the model did not train on them."


def _has_target(table: pa.Table, manifest: Manifest) -> BoolArray:
    return np.array(table[manifest.target.column.name].is_valid().to_numpy())


def _renumbered(error: InvalidInputError, rows: IndexArray) -> InvalidInputError:
    """The same error, with the dataset's row numbers in place of the sample's."""
    detail = error.detail
    faults = []
    for fault in error.errors:
        if fault.row is not None:
            row = int(rows[fault.row])
            message = fault.message.replace(f"Row {fault.row} ", f"Row {row} ", 1)
            detail = detail.replace(fault.message, message)
            fault = fault.model_copy(update={"row": row, "message": message})
        faults.append(fault)
    return InvalidInputError(error.code, detail, faults)
