"""The column to predict, as numbers for training and as labels for answers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from models.cells import FloatArray
from models.columns import Column
from models.errors import InvalidInputError, quote_names
from models.spec import JobSpec
from models.splits import BoolArray, IndexArray

Label = bool | int | float | str


class Target(BaseModel, frozen=True, allow_inf_nan=False):
    column: Column
    classes: list[Label] | None = None
    shift: float = 0.0
    scale: float = 1.0
    """The network predicts (value - shift) / scale."""


class Labelled(NamedTuple):
    """Some rows of a table that have a target."""

    rows: IndexArray
    values: FloatArray
    """The target, or the index of its class."""
    weights: FloatArray | None
    groups: IndexArray | None = None

    def where(self, mask: BoolArray) -> "Labelled":
        if mask.all():
            return self
        kept = np.flatnonzero(mask)
        return Labelled._make(None if field is None else field[kept] for field in self)


def joined(parts: Iterable[Labelled]) -> Labelled:
    fields = zip(*parts, strict=True)
    return Labelled._make(None if own[0] is None else np.concatenate(own) for own in fields)


def read_target(table: pa.Table, column: Column, spec: JobSpec) -> tuple[Target, Labelled]:
    """Find the rows that have a target, and the classes among them."""
    cells = table[column.name]
    rows = np.flatnonzero(cells.is_valid().to_numpy())
    weights = table[spec.sample_weight].to_numpy()[rows] if spec.sample_weight else None
    column = Column(name=column.name, type=column.type, notation=column.notation)
    cells = cells.drop_null()
    if spec.task == "regression":
        return Target(column=column), Labelled(rows, cells.to_numpy().copy(), weights)
    if column.type == "number":
        cells = pc.add(cells, 0.0)  # makes -0 the same class as 0
    distinct = pc.unique(cells)
    labels = as_labels(distinct.to_pylist(), column)
    values = _indexes_among(classes := sorted(labels), labels)[
        pc.index_in(cells, distinct).to_numpy()
    ]
    return Target(column=column, classes=classes), Labelled(rows, values, weights)


def relabel(labelled: Labelled, found: Target, wanted: Target) -> Labelled:
    """Number the classes as an earlier model does."""
    if found.classes is None or wanted.classes is None:
        return labelled
    if new := [label for label in found.classes if label not in wanted.classes]:
        raise InvalidInputError(
            "unknown_class",
            f"The model to continue from has no class {quote_names(new)}. Train a new model.",
        )
    indexes = _indexes_among(wanted.classes, found.classes)
    return labelled._replace(values=indexes[labelled.values.astype(np.int64)])


def _indexes_among(classes: list[Label], labels: list[Label]) -> FloatArray:
    return np.array([classes.index(label) for label in labels], dtype=np.float64)


def as_labels(values: list[Label], column: Column) -> list[Label]:
    """Stored values as the user wrote them: 1 rather than 1.0, and `Yes` rather than true."""
    if column.notation.booleans:
        return [column.notation.booleans[bool(value)] for value in values]
    if all(
        isinstance(value, float) and value.is_integer() and abs(value) < 2**53 for value in values
    ):
        return [int(value) for value in values]
    return values


def weights_by_class(named: dict[str, float], classes: list[Label]) -> FloatArray:
    """JSON keys are text, so a class is named as JSON would write it."""
    keys = [str(label).lower() if isinstance(label, bool) else str(label) for label in classes]
    if unknown := [key for key in named if key not in keys]:
        raise InvalidInputError(
            "unknown_class",
            f"class_weight names {quote_names(unknown)}, but the classes are {quote_names(keys)}.",
        )
    return np.array([named.get(key, 1.0) for key in keys])


def training_weights(
    labelled: Labelled, target: Target, spec: JobSpec, like: Labelled
) -> FloatArray | None:
    """Sample weights times class weights, which `balanced` takes from the rows of `like`."""
    weights = labelled.weights
    if spec.class_weight is not None and target.classes is not None:
        if spec.class_weight == "balanced":
            totals = np.bincount(like.values.astype(np.int64), like.weights, len(target.classes))
            by_class = 1 / np.where(totals > 0, totals, np.inf)
        else:
            by_class = weights_by_class(spec.class_weight, target.classes)
        by_row = by_class[labelled.values.astype(np.int64)]
        weights = by_row if weights is None else weights * by_row
    return None if weights is None else weights / (float(weights.mean()) or 1.0)
