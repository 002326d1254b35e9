"""A model's own dataset, as its job read it. These functions run in an assistant."""

from dataclasses import replace

import pyarrow as pa

from models.predictor import Predictor
from service.datasets.stored import StoredDataset
from service.errors import ConflictError, NotFoundError
from service.registry.schemas import ModelRead


def own_dataset(model: ModelRead, remedy: str = "") -> StoredDataset:
    try:
        return StoredDataset(model.lineage.dataset.id)
    except NotFoundError:
        detail = "This needs the model's dataset, which is gone."
        raise ConflictError("dataset_deleted", detail + remedy) from None


def as_trained(predictor: Predictor, own: StoredDataset) -> tuple[Predictor, pa.Table]:
    """The table, and the predictor with settings that divide it as its job did."""
    manifest, spec = predictor.manifest, predictor.manifest.spec
    table = own.in_types_of(manifest) if spec.warm_start else own.table
    if spec.validation.dataset_id is None:
        return predictor, table
    # The rows that were held out are another dataset's, so this table has none.
    validation = spec.validation.model_copy(update={"dataset_id": None, "fraction": 0.0})
    spec = spec.model_copy(update={"validation": validation})
    return replace(predictor, manifest=manifest.model_copy(update={"spec": spec})), table
