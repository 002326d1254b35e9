"""How a job was validated, in a word and in a sentence."""

from typing import Literal, NamedTuple

from models.spec.sections import ValidationSpec

ValidatedBy = Literal["random", "time", "group", "dataset"]


class ValidationSummary(NamedTuple):
    """What a job's validation metrics were measured on."""

    validated_by: ValidatedBy | None
    sentence: str


def summarise_validation(
    validation: ValidationSpec, rows: int, *, has_repeats: bool, is_out_of_fold: bool
) -> ValidationSummary:
    """Describe the `rows` held-out rows. They are `is_out_of_fold` for a self-validated model."""
    if not rows:
        return ValidationSummary(
            None, "No rows were held out, so the metrics do not say how new rows will fare."
        )
    if validation.dataset_id:
        return ValidationSummary("dataset", f"Validated on {rows:,} rows of another dataset.")
    if validation.time is not None:
        periods = f", in {validation.folds} periods" if validation.folds else ""
        return ValidationSummary(
            "time",
            f"Validated on the latest {rows:,} rows by {validation.time!r}{periods}, as predicted "
            "from earlier ones.",
        )

    if is_out_of_fold:
        method = f"all {rows:,} rows, each predicted by the part of the model that had not seen it"
    elif validation.folds:
        method = f"all {rows:,} rows, in {validation.folds} random folds"
    else:
        method = f"{rows:,} rows that were held out at random"
    if validation.group is not None:
        together = f"the rows of each {validation.group!r}"
    elif has_repeats:
        together = "repeated rows"
    else:
        return ValidationSummary("random", f"Validated on {method}.")
    return ValidationSummary("group", f"Validated on {method}, with {together} kept together.")
