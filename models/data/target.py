"""The target: the column to predict, as numbers for training and as labels for answers."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, SerializeAsAny, model_validator

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.positive_class import default_positive_class, find_positive_class
from models.data.schema import Column, Label, label_text
from models.data.transforms import Identity, TargetTransform
from models.errors import InvalidInputError, quote_names
from models.plugins import TARGET_TRANSFORMS
from models.spec.job import JobSpec

# Beyond this, a float no longer holds every whole number.
MAX_EXACT_INTEGER = 2**53


class Target(BaseModel, frozen=True, allow_inf_nan=False):
    """What a model predicts: a column, with its classes or the transform of its values."""

    column: Column
    classes: list[Label] | None = None
    """Sorted. None for a regression."""
    positive_class: Label | None = None
    """One of two classes. None for any other target."""
    transform: Annotated[SerializeAsAny[TargetTransform], TARGET_TRANSFORMS.state_validator()] = (
        Identity()
    )

    @model_validator(mode="after")
    def _check_positive_class(self) -> Self:
        choices = self.classes if self.classes and len(self.classes) == 2 else [None]
        if self.positive_class not in choices:
            raise ValueError("a target of two classes, and no other, has one as its positive class")
        return self

    @property
    def positive_index(self) -> int | None:
        """The positive class's place in `classes`, and so among the probabilities."""
        if self.classes is None or self.positive_class is None:
            return None
        return self.classes.index(self.positive_class)

    @property
    def output_sign(self) -> int:
        """The factor that turns a binary classifier's output into the positive class's logit.

        A network's own output is always the logit of the second class.
        """
        return -1 if self.positive_index == 0 else 1

    @property
    def prediction_width(self) -> int:
        """The columns of `y_pred`: one for a regression, or a probability for each class."""
        return len(self.classes) if self.classes else 1


class LabelledRows(NamedTuple):
    """Some rows of a table, with their target values."""

    rows: IndexArray
    """Their indexes in the table."""
    y: FloatArray
    """The target in its own units, or the index of its class."""
    weights: FloatArray | None = None
    """Sample weights."""
    groups: IndexArray | None = None
    """Rows with the same number stay on one side of every split."""

    def where(self, mask: BoolArray) -> "LabelledRows":
        """The rows for which `mask` is true."""
        if mask.all():
            return self
        kept = np.flatnonzero(mask)
        return LabelledRows._make(None if field is None else field[kept] for field in self)

    @staticmethod
    def concatenate(parts: Sequence["LabelledRows"]) -> "LabelledRows":
        """The rows of all the parts, in order."""
        by_field = zip(*parts, strict=True)
        return LabelledRows._make(
            None if arrays[0] is None else np.concatenate(arrays) for arrays in by_field
        )


def read_target(table: pa.Table, column: Column, spec: JobSpec) -> tuple[Target, LabelledRows]:
    """Find the rows that have a target, and the classes among them."""
    column = column.without_profile()
    rows = np.flatnonzero(table[column.name].is_valid().to_numpy())
    weights = table[spec.sample_weight].to_numpy()[rows] if spec.sample_weight else None
    values = table[column.name].drop_null()
    if spec.task == "regression":
        return Target(column=column), LabelledRows(rows, values.to_numpy().copy(), weights)

    if column.type == "number":
        values = pc.add(values, 0.0)  # makes -0 the same class as 0
    distinct = pc.unique(values)
    labels = as_labels(distinct.to_pylist(), column)
    classes = sorted(labels)
    y = _class_indexes(labels, classes)[pc.index_in(values, distinct).to_numpy()]
    positive_class = _positive_class(classes, y, column, spec)
    target = Target(column=column, classes=classes, positive_class=positive_class)
    return target, LabelledRows(rows, y, weights)


def _positive_class(
    classes: list[Label], y: FloatArray, column: Column, spec: JobSpec
) -> Label | None:
    if len(classes) != 2:
        return None
    if spec.positive_class is not None:
        return find_positive_class(spec.positive_class, classes)
    counts = np.bincount(y.astype(np.int64)).tolist()
    return default_positive_class(dict(zip(classes, counts, strict=True)), column)


def relabel(labelled: LabelledRows, found: Target, wanted: Target) -> LabelledRows:
    """Number the classes as an earlier model's target, `wanted`, does."""
    if found.classes is None or wanted.classes is None:
        return labelled
    if new := [label for label in found.classes if label not in wanted.classes]:
        raise InvalidInputError(
            "unknown_class",
            f"The model to continue from has no class {quote_names(new)}. Train a new model.",
        )
    indexes = _class_indexes(found.classes, wanted.classes)
    return labelled._replace(y=indexes[labelled.y.astype(np.int64)])


def _class_indexes(labels: list[Label], classes: list[Label]) -> FloatArray:
    return np.array([classes.index(label) for label in labels], dtype=np.float64)


def as_labels(values: list[Label], column: Column) -> list[Label]:
    """Stored values as the user wrote them: 1 rather than 1.0, and `Yes` rather than true."""
    if column.notation.booleans:
        return [column.notation.booleans[bool(value)] for value in values]
    if all(map(_is_whole_number, values)):
        return [int(value) for value in values]
    return values


def _is_whole_number(value: Label) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER


def class_weights(by_name: dict[str, float], classes: list[Label]) -> FloatArray:
    """The weight of each class, from a job's `class_weight`. A class it leaves out weighs 1."""
    names = [label_text(label) for label in classes]
    if unknown := [name for name in by_name if name not in names]:
        raise InvalidInputError(
            "unknown_class",
            f"class_weight names {quote_names(unknown)}, but the classes are {quote_names(names)}.",
        )
    return np.array([by_name.get(name, 1.0) for name in names])


def loss_weights(
    labelled: LabelledRows, target: Target, spec: JobSpec, training: LabelledRows
) -> FloatArray | None:
    """Each row's weight in the loss: its sample weight times its class weight, with a mean of 1.

    `balanced` class weights come from the class counts of the `training` rows.
    """
    weights = labelled.weights
    if spec.class_weight is not None and target.classes is not None:
        if spec.class_weight == "balanced":
            counts = np.bincount(training.y.astype(np.int64), training.weights, len(target.classes))
            by_class = 1 / np.where(counts > 0, counts, np.inf)
        else:
            by_class = class_weights(spec.class_weight, target.classes)
        by_row = by_class[labelled.y.astype(np.int64)]
        weights = by_row if weights is None else weights * by_row
    if weights is None:
        return None
    return weights / (float(weights.mean()) or 1.0)
