"""A job that continues from a model: what it takes over, and what it may not change."""

from typing import Any

from models.errors import GradfitWarning, conflict
from models.spec import JobSpec, ValidationSpec

FIXED = ("target", "task", "features", "preprocessing")
FIXED_IN_MODEL = ("type", "loss", "fit_intercept", "members", "hidden", "activation")
UNKNOWN_OVERLAP = GradfitWarning(
    code="unknown_overlap",
    message="If this dataset repeats rows that the earlier model learnt from, the validation "
    "figures flatter the new one. Name a validation.dataset_id with new rows to be sure.",
)
SEEN_VALIDATION_DATASET = GradfitWarning(
    code="unknown_overlap",
    message="The earlier model was trained on the validation dataset, so the validation figures "
    "flatter the new one. Name a validation.dataset_id with new rows.",
)


def continue_from(
    asked: JobSpec, earlier: JobSpec, same_dataset: bool
) -> tuple[JobSpec, list[GradfitWarning]]:
    """The earlier model's settings, with those that the job spells out laid over them."""
    given, before = asked.model_dump(exclude_unset=True), earlier.model_dump()
    # Under "auto" the settings followed from the rows, and another optimizer's mean nothing.
    optimizer = given.get("training", {}).get("optimizer", earlier.training.optimizer)
    if optimizer == "auto" or optimizer != earlier.training.optimizer:
        before["training"] = {}
    before["training"] |= {"device": "auto"}
    before["model"] |= {"init": None}
    if "validation" in given:
        before["validation"] = {}
    elif not same_dataset:
        before["validation"] = earlier.validation.model_dump(include={"group", "time"})
    # Left open, it is on again wherever rows are held out and the epochs are open too.
    if earlier.training.early_stopping and not (same_dataset and _kept_rows_out(earlier)):
        before["training"] |= {"early_stopping": None}
    spec = JobSpec.model_validate(_lay_over(before | {"exclude": []}, given))
    changed = [name for name in FIXED if getattr(spec, name) != getattr(earlier, name)]
    changed += [
        f"model.{name}"
        for name in FIXED_IN_MODEL
        if getattr(spec.model, name) != getattr(earlier.model, name)
    ]
    if changed := changed + ["exclude"] * bool(set(spec.exclude) & set(spec.features or ())):
        raise conflict(f"A warm start keeps its model's {', '.join(changed)}. Leave that out.")

    if spec.is_solved or spec.validation.fraction == 0 or spec.validation.dataset_id:
        return spec, []
    if not same_dataset:
        return spec, [UNKNOWN_OVERLAP]
    if _holds_out_unseen_rows(spec, earlier):
        return spec, []
    if "validation" in given:
        raise conflict(
            "The earlier model learnt from the rows that this job would hold out. Leave "
            "validation and seed out, or name a validation.dataset_id."
        )
    nothing = spec.validation.model_copy(update={"fraction": 0.0, "folds": None, "refit": None})
    return spec.model_copy(update={"validation": nothing}), []


def _holds_out_unseen_rows(spec: JobSpec, earlier: JobSpec) -> bool:
    def division(job: JobSpec) -> tuple[int, ValidationSpec]:
        return job.seed, job.validation.model_copy(update={"refit": None})

    return _kept_rows_out(earlier) and division(spec) == division(earlier)


def _kept_rows_out(job: JobSpec) -> bool:
    return job.validates_by_members or not (job.refits or job.validation.folds)


def _lay_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    sections = ("model", "preprocessing", "training", "validation")
    return under | over | {name: under[name] | over.get(name, {}) for name in sections}
