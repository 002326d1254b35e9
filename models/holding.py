"""Planning how a job is validated."""

from collections.abc import Mapping

from models.columns import ColumnProfile
from models.errors import conflict
from models.selection import find_column
from models.spec import ValidationSpec
from models.splits import held_out_count, too_few

FEWEST_ROWS_TO_VALIDATE = 50
USUAL_FRACTION = 0.2
# Under this many rows, a fifth of them is too few to tell two good models apart.
FEWEST_ROWS_TO_COMPARE_ONCE = 10_000
COMPARISON_FOLDS = 4
GROUPS_PER_MEMBER = 4


def plan_validation(
    asked: ValidationSpec,
    columns: Mapping[str, ColumnProfile],
    rows: int,
    *,
    members: int,
    refits_cheaply: bool,
) -> ValidationSpec:
    """`rows` have a target. It is left open only for an ensemble that its members validate."""
    units = _count_units(asked, columns, rows)
    if asked.folds and units < asked.folds and not asked.reserve:
        raise too_few("rows, groups or later times", units, asked.folds)
    if not asked.is_open:
        refit = bool(asked.folds) if asked.refit is None else asked.refit
        if refit and asked.dataset_id:
            raise conflict("A validation dataset is never trained on. Leave validation.refit out.")
        return asked.model_copy(update={"refit": refit and asked.holds_out})
    is_structured = asked.group is not None or asked.time is not None
    if rows < FEWEST_ROWS_TO_VALIDATE and not is_structured:
        return asked.model_copy(update={"fraction": 0.0, "refit": False})
    by_members = members > 1 and asked.time is None and asked.refit is not False
    if by_members and (asked.group is None or units >= GROUPS_PER_MEMBER * members):
        return asked.model_copy(update={"refit": True})
    refit = (refits_cheaply or members > 1) if asked.refit is None else asked.refit
    return asked.model_copy(update={"fraction": USUAL_FRACTION, "refit": refit})


def for_comparing(
    asked: ValidationSpec, columns: Mapping[str, ColumnProfile], rows: int
) -> ValidationSpec:
    """Held-out rows that are the same for every kind of model."""
    if not asked.is_open:
        if not asked.holds_out:
            raise conflict("Models are compared on held-out rows. Leave validation.fraction out.")
        return plan_validation(asked, columns, rows, members=1, refits_cheaply=True)
    folds = min(COMPARISON_FOLDS, _count_units(asked, columns, rows))
    in_folds = rows < FEWEST_ROWS_TO_COMPARE_ONCE and folds > 1
    way = {"folds": folds} if in_folds else {"fraction": USUAL_FRACTION}
    return asked.model_copy(update=way | {"refit": asked.refit is not False})


def unreserved_rows(validation: ValidationSpec, rows: int) -> int:
    return rows - held_out_count(rows, validation.reserve)


def training_rows(validation: ValidationSpec, rows: int) -> int:
    """About how many of the unreserved rows a validated fit learns from."""
    share = 1 / validation.folds if validation.folds else validation.fraction or 0
    if (left := rows - held_out_count(rows, share)) < 1:
        raise conflict(f"Validation leaves none of the {rows} rows to train on. Hold fewer out.")
    return left


def _count_units(asked: ValidationSpec, columns: Mapping[str, ColumnProfile], rows: int) -> int:
    """At most how many folds the table could be divided into."""
    if asked.group is not None:
        column = find_column(columns, asked.group, "validation.group")
        return min(rows, _surely_left(asked, (column.distinct or rows) + column.missing))
    if asked.time is not None:
        column = find_column(columns, asked.time, "validation.time")
        if column.type not in ("datetime", "number"):
            raise conflict(
                f"validation.time needs dates or numbers, and {column.name!r} holds neither."
            )
        return min(rows, _surely_left(asked, column.distinct or rows)) - 1
    return rows


def _surely_left(asked: ValidationSpec, units: int) -> int:
    """The reserve is a share of the rows, and may take more than that share of groups or times."""
    return units - min(held_out_count(units, 2 * asked.reserve), units // 2)
