"""The partition of a table's labelled rows into folds, as a planned job asks."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.batch import as_floats
from models.data.schema import Column
from models.data.target import LabelledRows, Target, read_target, relabel
from models.errors import InvalidInputError
from models.features.outliers import find_target_outliers
from models.spec.job import JobSpec
from models.validation.repeats import find_repeats
from models.validation.splitters import (
    NO_FOLD,
    FoldArray,
    GroupSplitter,
    RandomSplitter,
    RepeatSplitter,
    Splitter,
    StratifiedSplitter,
    TimeSplitter,
)


@dataclass(frozen=True)
class Partition:
    """A job's labelled rows, and the fold that holds each of them out."""

    target: Target
    labelled: LabelledRows
    fold: FoldArray
    """For each labelled row. A single hold-out set is fold 0."""
    folds: int
    """The number of folds, which is 0 if no row is held out."""
    in_time_order: bool
    """Whether a fold trains only on the rows before it."""
    repeats: Literal["none", "kept together", "split"] = "none"
    """What a random division has done with the table's copies of its rows."""

    def training(self, number: int = 0) -> LabelledRows:
        """The rows that the fit of fold `number` learns from."""
        is_training = self.fold < number if self.in_time_order else self.fold != number
        return self.labelled.where(is_training)

    def held_out(self, number: int = 0) -> LabelledRows:
        """The rows that the fit of fold `number` is validated on."""
        return self.labelled.where(self.fold == number)

    def served(self, spec: JobSpec) -> LabelledRows:
        """The rows that the served weights learn from."""
        return self.labelled if spec.refits else self.training()


def partition_table(
    table: pa.Table,
    column: Column,
    spec: JobSpec,
    *,
    validation_rows: int = 0,
    known: Target | None = None,
) -> Partition:
    """Divide the rows that have a value in the target `column`.

    The table's last `validation_rows` come from a validation dataset. A `known` target, that of an
    earlier model, keeps its numbering of the classes.
    """
    validation = spec.validation
    target, labelled = read_target(table, column, spec)
    if known:
        labelled = relabel(labelled, target, known)
        target = known
    if spec.preprocessing.outliers == "ignore" and (
        wild := find_target_outliers(table, column, spec)
    ):
        labelled = labelled.where(~np.isin(labelled.rows, wild.rows))
    repeats = None
    if validation.group is not None:
        labelled = labelled._replace(groups=_groups(table[validation.group])[labelled.rows])
    elif validation.time is None and validation.dataset_id is None and validation.fraction != 0:
        repeats = find_repeats(table, labelled, spec.features or ())
        if validation.adaptive:
            labelled = labelled._replace(groups=repeats)
    first_validation_row = table.num_rows - validation_rows

    def splitter(part: LabelledRows) -> Splitter:
        if validation.time is not None:
            return TimeSplitter(_times(table[validation.time])[part.rows])
        if part.groups is None:
            return random_splitter(part.y)
        if validation.group is not None:
            return GroupSplitter(part.groups, spec.seed)
        return RepeatSplitter(part.groups, lambda rows: random_splitter(part.y[rows]))

    def random_splitter(y: FloatArray) -> Splitter:
        if target.classes:
            return StratifiedSplitter(y.astype(np.int64), spec.seed)
        return RandomSplitter(len(y), spec.seed)

    if validation.reserve:
        # A search relies on these being the very rows that the same `fraction` would hold out.
        eligible = labelled.rows < first_validation_row
        reserved = np.zeros_like(eligible)
        reserved[eligible] = splitter(labelled.where(eligible)).hold_out(validation.reserve)
        labelled = labelled.where(~reserved)

    if validation.folds:
        fold = splitter(labelled).folds(validation.folds)
    elif validation.fraction:
        fold = _single_fold(splitter(labelled).hold_out(validation.fraction))
    else:
        fold = _single_fold(labelled.rows >= first_validation_row)

    # Rows of weight 0 are dropped after the split, so that they do not change the others' folds.
    if labelled.weights is not None:
        has_weight = labelled.weights > 0
        labelled = labelled.where(has_weight)
        fold = fold[has_weight]
    partition = _checked(target, labelled, fold, spec)
    if repeats is None:
        return partition
    return replace(partition, repeats="kept together" if validation.adaptive else "split")


def _single_fold(held_out: BoolArray) -> FoldArray:
    return np.where(held_out, np.int8(0), np.int8(NO_FOLD))


def _checked(target: Target, labelled: LabelledRows, fold: FoldArray, spec: JobSpec) -> Partition:
    """The partition, if every fit has rows to train on and rows to validate on."""
    count = spec.validation.folds or 1
    in_time_order = spec.validation.time is not None
    never_held_out, *sizes = np.bincount(fold - NO_FOLD, minlength=count + 1).tolist()
    min_training_rows = never_held_out if in_time_order else len(fold) - max(sizes)
    if not min_training_rows:
        raise _cannot_split(spec, "Every training row has", "hold fewer out")
    if spec.validation.holds_out and not all(sizes):
        subject = "All the held-out rows, or those of a fold, have"
        raise _cannot_split(spec, subject, "hold others out")
    return Partition(target, labelled, fold, count if all(sizes) else 0, in_time_order)


def _cannot_split(spec: JobSpec, subject: str, remedy: str) -> InvalidInputError:
    if spec.sample_weight is None:
        return InvalidInputError(
            "invalid_target",
            f"The rows cannot be divided for validation: too few have a value of {spec.target!r}, "
            "or each value is a class of its own. If it holds amounts, upload it as a number.",
        )
    detail = f"{subject} a weight of 0. Give more rows a weight, or {remedy}."
    return InvalidInputError("invalid_weights", detail)


def _groups(values: pa.ChunkedArray) -> IndexArray:
    """A group number for each row. A row with no value is a group of its own."""
    distinct = pc.unique(values).drop_null()
    groups: IndexArray = pc.index_in(values, distinct).fill_null(-1).to_numpy().astype(np.int64)
    groups[groups < 0] = len(distinct) + np.arange(values.null_count)
    return groups


def _times(values: pa.ChunkedArray) -> FloatArray:
    """A time for each row. A row with none counts as the earliest, and so is never held out."""
    times = as_floats(values)
    return np.where(np.isnan(times), -np.inf, times)
