"""The validation strategy: filling in a job's `validation` section, from its table's profile."""

from models.data.schema import Profiles, find_column
from models.errors import conflict
from models.spec.sections import ValidationSpec
from models.validation.splitters import held_out_count, too_few

MIN_ROWS_TO_VALIDATE = 50
DEFAULT_FRACTION = 0.2
# Under this many rows, a fifth of them is too few to tell two good models apart.
MIN_ROWS_TO_COMPARE_WITHOUT_FOLDS = 10_000
COMPARISON_FOLDS = 4
MIN_GROUPS_PER_INNER_FOLD = 4


def plan_validation(
    requested: ValidationSpec,
    columns: Profiles,
    rows: int,
    *,
    inner_folds: int = 1,
    refits_cheaply: bool = False,
) -> ValidationSpec:
    """The validation of one model on `rows` labelled rows.

    A model that holds out `inner_folds` while it trains can be validated by those alone. For it,
    the section stays unspecified.
    """
    requested = requested.with_default_adaptive()
    max_folds = _max_folds(requested, columns, rows)
    if requested.folds and max_folds < requested.folds and not requested.reserve:
        raise too_few("rows, groups or later times", max_folds, requested.folds)
    if not requested.is_unspecified:
        refit = bool(requested.folds) if requested.refit is None else requested.refit
        if refit and requested.dataset_id:
            raise conflict("A validation dataset is never trained on. Leave validation.refit out.")
        return requested.model_copy(update={"refit": refit and requested.holds_out})

    if rows < MIN_ROWS_TO_VALIDATE and requested.group is None and requested.time is None:
        return requested.model_copy(update={"fraction": 0.0, "refit": False})
    has_inner_folds = inner_folds > 1
    groups_suffice = requested.group is None or max_folds >= MIN_GROUPS_PER_INNER_FOLD * inner_folds
    may_use_all_rows = requested.time is None and requested.refit is not False
    if has_inner_folds and groups_suffice and may_use_all_rows:
        return requested.model_copy(update={"refit": True})
    refit = (refits_cheaply or has_inner_folds) if requested.refit is None else requested.refit
    return requested.model_copy(update={"fraction": DEFAULT_FRACTION, "refit": refit})


def plan_comparison(requested: ValidationSpec, columns: Profiles, rows: int) -> ValidationSpec:
    """A validation that holds out the same rows for every kind of model."""
    requested = requested.with_default_adaptive()
    if not requested.is_unspecified:
        if not requested.holds_out:
            raise conflict("Models are compared on held-out rows. Leave validation.fraction out.")
        return plan_validation(requested, columns, rows)
    refit = requested.refit is not False
    folds = min(COMPARISON_FOLDS, _max_folds(requested, columns, rows))
    if rows < MIN_ROWS_TO_COMPARE_WITHOUT_FOLDS and folds > 1:
        return requested.model_copy(update={"folds": folds, "refit": refit})
    return requested.model_copy(update={"fraction": DEFAULT_FRACTION, "refit": refit})


def unreserved_rows(validation: ValidationSpec, rows: int) -> int:
    """How many of the labelled rows the job may use at all."""
    return rows - held_out_count(rows, validation.reserve)


def training_rows(validation: ValidationSpec, rows: int) -> int:
    """About how many of the unreserved rows a validated fit learns from."""
    fraction = 1 / validation.folds if validation.folds else validation.fraction or 0
    remaining = rows - held_out_count(rows, fraction)
    if remaining < 1:
        raise conflict(f"Validation leaves none of the {rows} rows to train on. Hold fewer out.")
    return remaining


def _max_folds(requested: ValidationSpec, columns: Profiles, rows: int) -> int:
    """The most folds that the table's rows, groups or times allow."""
    if requested.group is not None:
        column = find_column(columns, requested.group, "validation.group")
        groups = (column.distinct or rows) + column.missing
        return min(rows, _left_after_reserve(requested, groups))
    if requested.time is not None:
        column = find_column(columns, requested.time, "validation.time")
        if column.type not in ("datetime", "number"):
            raise conflict(
                f"validation.time needs dates or numbers, and {column.name!r} holds neither."
            )
        # The earliest time is never held out.
        return min(rows, _left_after_reserve(requested, column.distinct or rows)) - 1
    return rows


def _left_after_reserve(requested: ValidationSpec, count: int) -> int:
    """A cautious count of the groups or times that the reserve leaves.

    The reserve is a share of the rows, which may be a larger share of the groups or times.
    """
    return count - min(held_out_count(count, 2 * requested.reserve), count // 2)
