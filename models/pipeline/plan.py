"""Planning a job: checking it against its table's profile, and filling in every default."""

from collections.abc import Collection, Sequence

from models.data.schema import ColumnProfile, find_column
from models.errors import MAX_REPORTED, GradfitWarning, InvalidInputError, conflict
from models.families.base import get_family
from models.families.planning import Plan
from models.pipeline.columns import (
    check_class_weight,
    check_sample_weight,
    choose_features,
    choose_positive_class,
    choose_task,
)
from models.spec.job import JobSpec
from models.spec.sections import Device
from models.validation.strategy import unreserved_rows


def plan_job(spec: JobSpec, profiles: Sequence[ColumnProfile], table_rows: int) -> Plan:
    """Choose the task and the features, and then let the job's family fill in the rest."""
    columns = {column.name: column for column in profiles}
    target = find_column(columns, spec.target, "target")
    labelled_rows = table_rows - target.missing
    task = choose_task(spec, target, labelled_rows)
    check_sample_weight(spec, columns)
    check_class_weight(spec, target, task)
    features, feature_warnings = choose_features(spec, columns)

    spec = spec.model_copy(update={"task": task, "features": features})
    spec = spec.model_copy(update={"positive_class": choose_positive_class(spec, target, task)})
    spec = _check_non_negative(spec, target)
    rows = unreserved_rows(spec.validation, labelled_rows)
    spec, warnings = get_family(spec.model.type).plan(spec, columns, rows)
    warnings += feature_warnings
    if target.missing:
        message = f"{target.missing:,} of {table_rows:,} rows have no target and were left out."
        warnings.append(GradfitWarning(code="rows_without_target", message=message))
    for name in (spec.target, *features):
        warnings += columns[name].warnings
    return Plan(spec, warnings[:MAX_REPORTED])


def _check_non_negative(spec: JobSpec, target: ColumnProfile) -> JobSpec:
    can_hold = spec.task == "regression" and isinstance(target.min, float) and target.min >= 0
    if can_hold or not spec.model.non_negative:
        return spec
    if spec.warm_start:  # the earlier model's rows had no negative target, and these do
        return spec.updated("model", non_negative=False)
    raise conflict("model.non_negative is for a regression whose target is never below 0.")


def plan_candidates(
    spec: JobSpec, profiles: Sequence[ColumnProfile], table_rows: int
) -> list[JobSpec]:
    """The planned jobs that a planned job will validate: itself, unless it compares several."""
    columns = {column.name: column for column in profiles}
    rows = unreserved_rows(spec.validation, table_rows - columns[spec.target].missing)
    return get_family(spec.model.type).candidates(spec, columns, rows)


def choose_device(spec: JobSpec, rows: int, available: Collection[Device]) -> Device:
    """The kind of device to run a planned job on, given those that running workers have."""
    requested = spec.training.device
    if requested == "auto":
        cells = rows * len(spec.features or ())
        useful = get_family(spec.model.type).useful_gpus(spec, cells)
        return next((gpu for gpu in useful if gpu in available), "cpu")
    if requested != "cpu" and requested not in available:
        raise InvalidInputError(
            "device_unavailable",
            f"No running worker has a {requested} device. Start one that has, or set "
            'training.device to "auto". GET /workers lists the workers and their devices.',
        )
    return requested
