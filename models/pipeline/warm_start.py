"""Warm starts: what a job inherits from the model that it continues, and what it may not change."""

from collections.abc import Sequence
from typing import Any, get_args

from models.errors import GradfitWarning, conflict
from models.families.base import get_family
from models.families.planning import EarlierModel, Plan
from models.spec.job import JobSpec, SectionName
from models.validation.strategy import MIN_ROWS_TO_VALIDATE

FIXED_SETTINGS = ("target", "task", "positive_class", "features", "preprocessing")

_UNKNOWN_OVERLAP = GradfitWarning(
    code="unknown_overlap",
    message="If this dataset repeats rows that the earlier model learnt from, the validation "
    "metrics flatter the new one. Name a validation.dataset_id with new rows to be sure.",
)
_SEEN_VALIDATION_DATASET = GradfitWarning(
    code="unknown_overlap",
    message="The earlier model was trained on the validation dataset, so the validation metrics "
    "flatter the new one. Name a validation.dataset_id with new rows.",
)


def continue_from(requested: JobSpec, model: EarlierModel, dataset_id: str, rows: int) -> Plan:
    """The earlier model's settings, overridden by those that the job spells out.

    The result holds out no row that the earlier model is known to have learnt from.
    """
    earlier, same_dataset = model.spec, model.datasets[0] == dataset_id
    given = requested.model_dump(exclude_unset=True)
    inherited = _inherited_settings(earlier, given, same_dataset)
    inherited["model"] |= get_family(earlier.model.type).warm_start_settings(model, dataset_id)
    sections = {name: inherited[name] | given.get(name, {}) for name in get_args(SectionName)}
    spec = JobSpec.model_validate(inherited | given | sections)
    _check_shape_is_kept(spec, earlier)

    holds_out_own_rows = spec.validation.fraction != 0 and not spec.validation.dataset_id
    if _forgets_its_start(spec) or not holds_out_own_rows:
        return Plan(spec, [])
    if dataset_id not in model.datasets:
        is_split = spec.validation.holds_out or spec.validation.group or spec.validation.time
        return Plan(spec, [_UNKNOWN_OVERLAP] if is_split or rows >= MIN_ROWS_TO_VALIDATE else [])
    if same_dataset and _kept_rows_out(earlier) and _split_alike(spec, earlier):
        return Plan(spec, [])
    if "validation" in given:
        raise conflict(
            "The earlier model learnt from the rows that this job would hold out. Leave "
            "validation and seed out, or name a validation.dataset_id."
        )
    return Plan(spec.updated("validation", fraction=0.0, folds=None, refit=None), [])


def check_validation_dataset(spec: JobSpec, learnt_from: Sequence[str]) -> list[GradfitWarning]:
    """A warning if the job validates on one of the datasets that its start has learnt from."""
    if spec.validation.dataset_id in learnt_from and not _forgets_its_start(spec):
        return [_SEEN_VALIDATION_DATASET]
    return []


def _inherited_settings(
    earlier: JobSpec, given: dict[str, Any], same_dataset: bool
) -> dict[str, Any]:
    inherited = earlier.model_dump()
    inherited["exclude"] = []
    inherited["model"]["init"] = None
    # Under "auto" the training settings followed from the rows, and one optimizer's settings mean
    # nothing to another.
    optimizer = given.get("training", {}).get("optimizer", earlier.training.optimizer)
    if optimizer == "auto" or optimizer != earlier.training.optimizer:
        inherited["training"] = {}
    inherited["training"]["device"] = "auto"
    # The same rows must be held out as before, and a model of format 1 never adapted its folds.
    inherited["validation"]["adaptive"] = bool(earlier.validation.adaptive)
    if "validation" in given:
        inherited["validation"] = {}
    elif not same_dataset:
        inherited["validation"] = earlier.validation.model_dump(include={"group", "time"})
    # This job may have no held-out rows to stop by, so the planner decides afresh.
    if earlier.training.early_stopping and not (same_dataset and _kept_rows_out(earlier)):
        inherited["training"]["early_stopping"] = None
    return inherited


def _check_shape_is_kept(spec: JobSpec, earlier: JobSpec) -> None:
    # What to do with outliers is a matter of the new rows, and leaves the encoding as it is.
    earlier = earlier.updated("preprocessing", outliers=spec.preprocessing.outliers)
    changed = [name for name in FIXED_SETTINGS if getattr(spec, name) != getattr(earlier, name)]
    for name in ("type", "loss", *get_family(earlier.model.type).fixed_settings):
        if getattr(spec.model, name) != getattr(earlier.model, name):
            changed.append(f"model.{name}")
    if set(spec.exclude) & set(spec.features or ()):
        changed.append("exclude")
    if changed:
        raise conflict(f"A warm start keeps its model's {', '.join(changed)}. Leave that out.")


def _forgets_its_start(spec: JobSpec) -> bool:
    return get_family(spec.model.type).runs_to_optimum(spec)


def _kept_rows_out(spec: JobSpec) -> bool:
    """Whether the job's served weights never learnt from the rows that validated them."""
    if get_family(spec.model.type).validates_itself(spec):
        return True
    return not spec.refits and not spec.validation.folds


def _split_alike(first: JobSpec, second: JobSpec) -> bool:
    """Whether two jobs hold out the same rows of the same table."""
    splits = [spec.validation.model_dump(exclude={"refit", "adaptive"}) for spec in (first, second)]
    adapt_alike = bool(first.validation.adaptive) == bool(second.validation.adaptive)
    return first.seed == second.seed and splits[0] == splits[1] and adapt_alike
