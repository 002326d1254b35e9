"""The dataset that a model was trained on, read as its job read it."""

from dataclasses import replace

import pyarrow as pa

from models.predictor import Predictor
from service.datasets.stored import StoredDataset
from service.errors import ConflictError, NotFoundError
from service.registry.schemas import ModelRead


def open_training_dataset(model: ModelRead, remedy: str = "") -> StoredDataset:
    """The model's dataset. If that has been deleted, `remedy` ends the error's message."""
    try:
        return StoredDataset(model.lineage.dataset.id)
    except NotFoundError:
        detail = "This needs the model's dataset, which is gone."
        raise ConflictError("dataset_deleted", detail + remedy) from None


def as_trained(predictor: Predictor, dataset: StoredDataset) -> tuple[Predictor, pa.Table]:
    """The predictor and the table, set up so that splitting the table repeats the job's split."""
    manifest = predictor.manifest
    spec = manifest.spec
    # A warm start read the table in the column types of the model that it continued.
    if spec.warm_start:
        table = dataset.in_types_of(manifest)
    else:
        table = dataset.with_target(manifest.target.column)
    if spec.validation.dataset_id is None:
        return predictor, table
    # The job validated on another dataset, so it held out no row of this table.
    validation = spec.validation.model_copy(update={"dataset_id": None, "fraction": 0.0})
    spec = spec.model_copy(update={"validation": validation})
    return replace(predictor, manifest=manifest.replace(spec=spec)), table
