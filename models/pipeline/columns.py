"""Choosing a job's task and features from its table's profile."""

import numpy as np

from models.data.positive_class import default_positive_class, find_positive_class, not_binary
from models.data.schema import ColumnProfile, Label, Profiles, find_column
from models.data.target import as_labels, class_weights
from models.errors import GradfitWarning, InvalidInputError, conflict, quote_names
from models.features.preprocessor import feature_kind
from models.features.rounding import is_constant
from models.plugins import LOSSES
from models.spec.job import JobSpec
from models.spec.sections import Task

MAX_CLASSES = 1000
# A target of up to this many whole numbers could be classes or amounts.
MAX_AMBIGUOUS_VALUES = 10
# Codes repeat. In a table with fewer rows than this for each value, the values are amounts.
MIN_ROWS_PER_CODE = 4
# Ratings and ages lie below this, and codes such as 101 to 104 above.
MAX_RATING = 99
# Fewer labels than this may well have a row each, in a tiny table.
MIN_LABELS_TO_BE_UNIQUE = 5
# Beyond these sizes, squared errors and sums leave the range of float64.
MAX_TARGET_SIZE = 1e140
MAX_FEATURE_SIZE = 1e280


def choose_task(spec: JobSpec, target: ColumnProfile, rows: int) -> Task:
    """Decide between regression and classification, and check that the target suits it."""
    task = spec.task if spec.task != "auto" else _infer_task(spec, target, rows)
    if problem := _target_problem(spec, target, task, rows):
        raise InvalidInputError("invalid_target", f"The target {target.name!r} {problem}")
    return task


def _infer_task(spec: JobSpec, target: ColumnProfile, rows: int) -> Task:
    if spec.model.loss is not None:
        task: Task = LOSSES.load(spec.model.loss).task
        return task
    if target.type != "number" or target.distinct in (1, 2) or spec.class_weight is not None:
        return "classification"
    if target.notation.codes:
        raise InvalidInputError(
            "ambiguous_task",
            f"The target {target.name!r} is named like a code, so its numbers could be classes or "
            'amounts. Set "task" to "classification" or "regression".',
        )
    if _could_be_codes(target, rows):
        values = ", ".join(f"{value:.0f}" for value in sorted(float(t.value) for t in target.top))
        raise InvalidInputError(
            "ambiguous_task",
            f"The target {target.name!r} holds only the whole numbers {values}, which could be "
            'classes or amounts. Set "task" to "classification" or "regression".',
        )
    return "regression"


def _could_be_codes(target: ColumnProfile, rows: int) -> bool:
    """Whether a target of numbers could as well name classes."""
    count, low, high = target.distinct, target.min, target.max
    if not target.whole or not count or count > MAX_AMBIGUOUS_VALUES:
        return False
    assert isinstance(low, float)
    assert isinstance(high, float)
    skipped = high - low + 1 - count
    if low in (0, 1) and not skipped:
        return count < rows
    # Classes are numbered from 0 or 1, so a run from higher up is a scale. A long one may well
    # lack one of its rarer steps.
    max_skipped = 1 if count >= MAX_AMBIGUOUS_VALUES / 2 else 0
    is_scale = low > 1 and high <= MAX_RATING and skipped <= max_skipped
    return not is_scale and rows >= MIN_ROWS_PER_CODE * count


def _target_problem(spec: JobSpec, target: ColumnProfile, task: Task, rows: int) -> str | None:
    if target.distinct == 0:
        return "has no values. Choose another column."
    if target.type == "datetime":
        return "holds dates. Choose a column of numbers or classes."
    if task == "classification":
        return _classes_problem(spec, target, rows)
    if not isinstance(target.min, float) or not isinstance(target.max, float):
        return f'is a {target.type} column, and regression needs numbers. Set "task" to "auto".'
    size = _largest_magnitude(target)
    if size and not 1 / MAX_TARGET_SIZE < size < MAX_TARGET_SIZE:
        return f"reaches {size:g}, which is too extreme to square. Express it in other units."
    return LOSSES.load(spec.model.loss).target_problem(target) if spec.model.loss else None


def _classes_problem(spec: JobSpec, target: ColumnProfile, rows: int) -> str | None:
    if spec.warm_start:  # its classes are the earlier model's, however few of them these rows have
        return None
    count = target.distinct
    if count == 1:
        return "has one value only, so there is one class and nothing to tell apart."
    # With no task named, `loss: "log"` on measurements can only be a misunderstanding.
    holds_measurements = target.type == "number" and not target.whole and spec.task == "auto"
    if count is None or count > MAX_CLASSES:
        problem = f"has more than {MAX_CLASSES:,} different values, the limit for classes."
    elif count >= MIN_LABELS_TO_BE_UNIQUE and count > rows / 2:
        problem = f"has {count:,} different values in {rows:,} rows, too many to be classes."
    elif holds_measurements and count > MAX_AMBIGUOUS_VALUES and spec.model.loss:
        problem = f"holds {count:,} different fractional numbers, which are hardly classes."
    else:
        return None
    return f"{problem} {_advice_on_amounts(spec, target)}"


def _advice_on_amounts(spec: JobSpec, target: ColumnProfile) -> str:
    if target.type != "number":
        remedy = "If it holds amounts, upload it as a number."
    elif spec.model.loss:
        remedy = f'The loss "{spec.model.loss}" is for classes: leave it out to predict amounts.'
    else:
        remedy = 'To predict amounts, set "task" to "regression".'
    return f"{remedy} To fit them on a log scale, take the logarithm of the target."


def check_sample_weight(spec: JobSpec, columns: Profiles) -> None:
    """Refuse a column of weights that has gaps, negative values or nothing but zeros."""
    if spec.sample_weight is None:
        return
    column = find_column(columns, spec.sample_weight, "sample_weight")
    if not isinstance(column.min, float) or column.missing or column.min < 0 or column.max == 0:
        raise InvalidInputError(
            "invalid_weights",
            f"The sample_weight column {column.name!r} must hold a number of 0 or more in every "
            "row, and not 0 in all of them.",
        )


def check_class_weight(spec: JobSpec, target: ColumnProfile, task: Task) -> None:
    """Refuse class weights for a regression, or for a class that the target lacks."""
    if spec.class_weight is not None and task == "regression":
        raise conflict("class_weight is for classification. Use sample_weight to weight rows.")
    profile_lists_every_class = len(target.top) == target.distinct
    if isinstance(spec.class_weight, dict) and profile_lists_every_class:
        class_weights(spec.class_weight, as_labels([top.value for top in target.top], target))


def choose_positive_class(spec: JobSpec, target: ColumnProfile, task: Task) -> Label | None:
    """The positive class of a target of two classes, spelt as the table spells it."""
    if spec.warm_start is not None:
        return spec.positive_class  # the classes are the earlier model's, and not this table's
    if task != "classification" or target.distinct != 2:
        if spec.positive_class is not None:
            raise not_binary()
        return None
    labels = as_labels([top.value for top in target.top], target)
    if spec.positive_class is not None:
        return find_positive_class(spec.positive_class, sorted(labels))
    counts = {label: top.count for label, top in zip(labels, target.top, strict=True)}
    return default_positive_class(counts, target)


def choose_features(spec: JobSpec, columns: Profiles) -> tuple[list[str], list[GradfitWarning]]:
    """The columns to predict from, and a warning for each kind of useless column."""
    excluded = {find_column(columns, name, "exclude").name for name in spec.exclude}
    if spec.features is None:
        features, warnings = _useful_features(spec, columns, excluded)
    else:
        features, warnings = _named_features(spec.features, spec.target, columns, excluded)
    if spec.warm_start:
        warnings = []  # a column that is constant in these rows has varied in the earlier ones
    if not features:
        reasons = "".join(f" {warning.message}" for warning in warnings)
        raise InvalidInputError("no_features", f"No column is left to predict from.{reasons}")
    extreme = [name for name in features if _largest_magnitude(columns[name]) > MAX_FEATURE_SIZE]
    if extreme:
        raise InvalidInputError(
            "values_too_large",
            f"{quote_names(extreme)} holds values beyond {MAX_FEATURE_SIZE:g}. If they stand for "
            "missing ones, upload the table with missing=VALUE.",
        )
    return features, warnings


def _useful_features(
    spec: JobSpec, columns: Profiles, excluded: set[str]
) -> tuple[list[str], list[GradfitWarning]]:
    # Held-out groups are all unseen, so their names would tell the model nothing.
    other_roles = {spec.target, spec.sample_weight, spec.validation.group}
    features = []
    left_out: dict[str, list[str]] = {}
    for name, column in columns.items():
        if name in excluded or name in other_roles:
            continue
        if reason := _why_useless(column):
            left_out.setdefault(reason, []).append(name)
        else:
            features.append(name)
    warnings = [
        GradfitWarning(
            code="column_left_out",
            message=f"Left out as {reason}: {quote_names(names, 20)}. "
            'Name a column in "features" to use it.',
        )
        for reason, names in left_out.items()
    ]
    return features, warnings


def _named_features(
    names: list[str], target: str, columns: Profiles, excluded: set[str]
) -> tuple[list[str], list[GradfitWarning]]:
    if target in names:
        raise InvalidInputError(
            "target_in_features", f"The target {target!r} cannot be a feature too."
        )
    named = [find_column(columns, name, "features") for name in dict.fromkeys(names)]
    features = [column.name for column in named if column.name not in excluded]
    constant = [name for name in features if _why_useless(columns[name]) in ("constant", "empty")]
    if not constant:
        return features, []
    message = f"Nothing can be learnt from constant columns: {quote_names(constant)}."
    return features, [GradfitWarning(code="constant_column", message=message)]


def _why_useless(column: ColumnProfile) -> str | None:
    if column.distinct == 0:
        return "empty"
    # A gap is a signal, so one value beside blanks still tells rows apart.
    if _has_one_value(column) and not column.missing:
        return "constant"
    if column.identifier:
        return "identifier"
    return "free text" if feature_kind(column) is None else None


def _has_one_value(column: ColumnProfile) -> bool:
    if column.type != "number" or not column.top:
        return column.distinct == 1
    values = [column.min, column.max, *(top.value for top in column.top)]
    return is_constant(np.sort(np.array(values, np.float64)))


def _largest_magnitude(column: ColumnProfile) -> float:
    return max((abs(end) for end in (column.min, column.max) if isinstance(end, float)), default=0)
