"""Which columns a job uses, and what it does with its target."""

from collections.abc import Mapping
from difflib import get_close_matches

from models.columns import ColumnProfile
from models.errors import GradfitWarning, InvalidInputError, quote_names
from models.spec import JobSpec, Task

MAX_CLASSES = 1000
MOST_AMBIGUOUS_CODES = 10
# Beyond these, squared errors and sums leave the range of float64.
LARGEST_TARGET, LARGEST_FEATURE = 1e140, 1e280

Columns = Mapping[str, ColumnProfile]


def find_column(columns: Columns, name: str, role: str) -> ColumnProfile:
    if name in columns:
        return columns[name]
    by_folded = {known.casefold(): known for known in columns}
    nearest = [by_folded[match] for match in get_close_matches(name[:200].casefold(), by_folded)]
    hint = (
        f"The nearest names are {quote_names(nearest)}."
        if nearest
        else f"Its columns are {quote_names(list(columns), 20)}."
    )
    raise InvalidInputError(
        "unknown_column", f"The dataset has no column {quote_names([name])} ({role}). {hint}"
    )


def choose_task(spec: JobSpec, target: ColumnProfile, rows: int) -> Task:
    """Decide between regression and classification, and check that the target suits it."""
    task = spec.task if spec.task != "auto" else _infer_task(spec, target, rows)
    if problem := _target_problem(spec, target, task):
        raise InvalidInputError("invalid_target", f"The target {target.name!r} {problem}")
    return task


def _infer_task(spec: JobSpec, target: ColumnProfile, rows: int) -> Task:
    if spec.model.loss is not None:
        return "classification" if spec.model.loss == "log" else "regression"
    if target.type != "number" or target.distinct in (1, 2) or spec.class_weight is not None:
        return "classification"
    count = target.distinct or 0
    runs_from_start = (target.min, target.max) in ((0, count - 1), (1, count))
    if target.whole and runs_from_start and count <= MOST_AMBIGUOUS_CODES and count < rows:
        raise InvalidInputError(
            "ambiguous_task",
            f"The target {target.name!r} holds the whole numbers {target.min:.0f} to "
            f"{target.max:.0f}, which could be classes or amounts. "
            'Set "task" to "classification" or "regression".',
        )
    return "regression"


def _target_problem(spec: JobSpec, target: ColumnProfile, task: Task) -> str | None:
    if target.distinct == 0:
        return "has no values. Choose another column."
    if target.type == "datetime":
        return "holds dates. Choose a column of numbers or classes."
    if task == "classification":
        if target.distinct == 1:
            return "has one value only, so there is one class and nothing to tell apart."
        if target.distinct is None or target.distinct > MAX_CLASSES:
            return f"has more than {MAX_CLASSES:,} different values, the limit for classes."
        return None
    if not isinstance(target.min, float) or not isinstance(target.max, float):
        return f'is a {target.type} column, and regression needs numbers. Set "task" to "auto".'
    if (size := _size(target)) and not 1 / LARGEST_TARGET < size < LARGEST_TARGET:
        return f"reaches {size:g}, which is too extreme to square. Express it in other units."
    if spec.model.loss == "poisson" and (target.min < 0 or target.max == 0):
        return "must be non-negative, and not all 0, for the poisson loss. Choose another loss."
    return None


def check_sample_weight(spec: JobSpec, columns: Columns) -> None:
    if spec.sample_weight is None:
        return
    column = find_column(columns, spec.sample_weight, "sample_weight")
    if not isinstance(column.min, float) or column.missing or column.min < 0 or column.max == 0:
        raise InvalidInputError(
            "invalid_weights",
            f"The sample_weight column {column.name!r} must hold a number of 0 or more in every "
            "row, and not 0 in all of them.",
        )


def choose_features(spec: JobSpec, columns: Columns) -> tuple[list[str], list[GradfitWarning]]:
    """Return the features, and a notice for each kind of column that was left out."""
    excluded = {find_column(columns, name, "exclude").name for name in spec.exclude}
    if spec.features is None:
        # Held-out groups are all unseen, so their names say nothing.
        roles = (spec.target, spec.sample_weight, spec.validation.group)
        excluded |= {name for name in roles if name is not None}
    elif spec.target in spec.features:
        raise InvalidInputError(
            "target_in_features", f"The target {spec.target!r} cannot be a feature too."
        )
    named = [find_column(columns, name, "features") for name in dict.fromkeys(spec.features or ())]
    candidates = [column for column in named or columns.values() if column.name not in excluded]

    useless: dict[str, list[str]] = {}
    for column in candidates:
        if kind := _useless_kind(column):
            useless.setdefault(kind, []).append(column.name)
    if named:
        flat = useless.get("constant", []) + useless.get("empty", [])
        message = f"Nothing can be learnt from constant columns: {quote_names(flat)}."
        notices = [GradfitWarning(code="constant_column", message=message)] if flat else []
        features = [column.name for column in candidates]
    else:
        notices = [
            GradfitWarning(
                code="column_left_out",
                message=f"Left out as {kind}: {quote_names(names, 20)}. "
                'Name a column in "features" to use it.',
            )
            for kind, names in useless.items()
        ]
        features = [column.name for column in candidates if not _useless_kind(column)]
    if not features:
        reasons = "".join(f" {notice.message}" for notice in notices)
        raise InvalidInputError("no_features", f"No column is left to predict from.{reasons}")
    if extreme := [name for name in features if _size(columns[name]) > LARGEST_FEATURE]:
        raise InvalidInputError(
            "values_too_large",
            f"{quote_names(extreme)} holds values beyond {LARGEST_FEATURE:g}. If they stand for "
            "missing ones, upload the table with missing=VALUE.",
        )
    return features, notices


def _size(column: ColumnProfile) -> float:
    return max((abs(end) for end in (column.min, column.max) if isinstance(end, float)), default=0)


def _useless_kind(column: ColumnProfile) -> str | None:
    if column.distinct == 0:
        return "empty"
    # A blank is a level of its own, so one word beside blanks still tells rows apart.
    blank_is_level = column.missing > 0 and column.type in ("category", "boolean")
    if column.distinct == 1 and not blank_is_level:
        return "constant"
    if column.identifier:
        return "identifier"
    return "free text" if column.type == "text" else None
