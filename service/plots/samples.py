"""The rows that a plot of predictions shows, and the words that say which they are."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.cells import FloatArray, take_rows
from models.errors import InvalidInputError
from models.metrics import ClassificationScores
from models.partition import partition_table
from models.predictor import Manifest, Predictor
from models.splits import BoolArray, IndexArray
from models.target import Label
from service.datasets.stored import StoredDataset
from service.plots.origins import as_trained, own_dataset
from service.predictions.cache import process_model_cache
from service.predictions.schemas import PredictionOptions
from service.predictions.stored import no_known_target, score_span
from service.registry.schemas import ModelRead

MOST_POINTS = 2_000
MOST_CLASSIFIED = 10_000


class Sample(NamedTuple):
    target: str
    classes: list[Label]
    truth: FloatArray
    responses: FloatArray
    dataset: str
    caption: str
    """With `{dataset}` where the dataset's name belongs."""


class Confusion(NamedTuple):
    classes: list[Label]
    counts: FloatArray
    dataset: str
    caption: str


def draw_sample(model: ModelRead, dataset: str | None) -> Sample:
    served, source = process_model_cache().load(model.id), _open(model, dataset)
    manifest = served.predictor.manifest
    encoder, target = manifest.encoder, manifest.target.column.name
    source.check(encoder, target)
    if source.dataset.id == model.lineage.dataset.id:
        rows, standing = _own_rows(*as_trained(served.predictor, source))
    else:
        rows = np.flatnonzero(_has_target(source.table, manifest))
        standing = "The model was trained on another dataset."
    if not len(rows):
        raise no_known_target(target)
    total, most = len(rows), MOST_CLASSIFIED if model.classes else MOST_POINTS
    if total > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    needed = source.table.select([target, *(column.name for column in encoder.inputs)])
    source.table = take_rows(needed, rows)
    try:
        truth = source.truth(manifest.target, slice(0, len(rows)))
        if not (known := ~np.isnan(truth)).any():
            raise no_known_target(target)
        responses = score_span(source, served, slice(0, len(rows)), PredictionOptions()).y_pred
    except InvalidInputError as error:
        raise _renumbered(error, rows) from None

    count = f"A random {most:,} of {total:,}" if total > most else f"{total:,}"
    caption = f"{count} rows of {{dataset}}. {standing}"
    if not known.all():
        caption += f" {(~known).sum():,} are left out, having no target that the model knows."
    if manifest.spec.sample_weight:
        caption += " The rows are not weighted."
    classes, name = model.classes or [], source.dataset.name
    return Sample(target, classes, truth[known], responses[known], name, caption)


def confusion(model: ModelRead, dataset: str | None) -> Confusion:
    """From the stored metrics where they have it: they cover every row, and need no dataset."""
    scores = model.metrics.validation or model.metrics.train
    if dataset is None and isinstance(scores, ClassificationScores) and scores.confusion_matrix:
        counts = np.array(scores.confusion_matrix)
        rows = "Weighted rows" if model.config.sample_weight else f"{counts.sum():,.0f} rows"
        source = "the validation dataset" if model.config.validation.dataset_id else "{dataset}"
        caption = f"{rows} of {source}, predicted by weights that "
        caption += "had not trained on them." if model.metrics.validation else "trained on them."
        if model.config.warm_start:
            caption += " An earlier model may have seen them."
        return Confusion(model.classes or [], counts, model.lineage.dataset.name, caption)
    sample = draw_sample(model, dataset)
    counts = np.zeros((len(sample.classes),) * 2)
    np.add.at(counts, (sample.truth.astype(np.int64), sample.responses.argmax(axis=1)), 1)
    return Confusion(sample.classes, counts, sample.dataset, sample.caption)


def _open(model: ModelRead, dataset: str | None) -> StoredDataset:
    if dataset is not None:
        return StoredDataset(dataset)
    return own_dataset(model, " Name another with ?dataset_id=.")


def _own_rows(predictor: Predictor, table: pa.Table) -> tuple[IndexArray, str]:
    """The rows that the served weights never saw, if there are any."""
    manifest = predictor.manifest
    spec, unseen = manifest.spec, _has_target(table, manifest)
    seen = unseen.copy()
    # Dividing a long table takes seconds, so it is done only if it can leave rows out.
    if not spec.refits or spec.validation.reserve or spec.sample_weight:
        seen[:] = False
        seen[partition_table(table, manifest.target.column, spec).served(spec).rows] = True
    if spec.sample_weight:
        unseen &= table[spec.sample_weight].to_numpy() > 0
    if not (unseen := unseen & ~seen).any():
        return np.flatnonzero(seen), "The model trained on them, so new rows may fare worse."
    held_out = np.flatnonzero(unseen)
    if spec.warm_start:
        return held_out, "They were held out, but an earlier model may have seen them."
    return held_out, "They were held out: the model did not train on them."


def _has_target(table: pa.Table, manifest: Manifest) -> BoolArray:
    return np.array(table[manifest.target.column.name].is_valid().to_numpy())


def _renumbered(error: InvalidInputError, rows: IndexArray) -> InvalidInputError:
    """With the dataset's row numbers in place of the sample's."""
    detail, faults = error.detail, []
    for fault in error.errors:
        if fault.row is not None:
            row = int(rows[fault.row])
            message = fault.message.replace(f"Row {fault.row} ", f"Row {row} ", 1)
            detail = detail.replace(fault.message, message)
            fault = fault.model_copy(update={"row": row, "message": message})
        faults.append(fault)
    return InvalidInputError(error.code, detail, faults)
