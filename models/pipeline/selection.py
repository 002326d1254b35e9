"""Validating a job's candidates, choosing the one to serve, and estimating its error."""

from collections.abc import Sequence
from typing import NamedTuple

from models.errors import InvalidInputError, TrainingError
from models.evaluation.estimate import Estimate
from models.families.base import get_family
from models.pipeline import shift
from models.pipeline.cross_validation import CrossValidator, Validated
from models.spec.job import JobSpec
from models.training.callbacks import Callback
from models.validation.strategy import DEFAULT_FRACTION


class Choice(NamedTuple):
    """The candidate to serve, and the validations that the choice was made by."""

    winner: int
    candidates: list[Validated]
    """As the job planned to validate them. The winner's is the fit that is served."""
    judged: list[Validated]
    """The same, unless later rows proved harder: then each one's validation on those."""
    estimate: Estimate
    """Of the winner's error, on the rows of `judged`."""

    @property
    def is_by_later_rows(self) -> bool:
        return self.judged is not self.candidates


def choose(
    validator: CrossValidator,
    job: JobSpec,
    specs: Sequence[JobSpec],
    recorders: Sequence[Callback],
    time_column: str | None,
) -> Choice:
    """Select among the job's candidate `specs`, by its latest rows if those are clearly harder."""
    family = get_family(job.model.type)

    def select(candidates: list[Validated], judged: list[Validated]) -> Choice:
        winner, estimate = family.select(judged[0].manifest, [each.estimate for each in judged])
        return Choice(winner, candidates, judged, estimate)

    candidates = list(map(validator.validate, specs, recorders))
    choice = select(candidates, candidates)
    if time_column is None:
        return choice

    # Only the winner is tried at first, since on most tables later rows are no harder.
    winner = candidates[choice.winner]
    later = validate_again(validator, winner, time=time_column)
    if not later or not shift.is_clearly_harder(winner.manifest, later.estimate, winner.estimate):
        return choice
    # The same rows could be divided for the winner, so they can be for the others.
    judged = [
        later if candidate is winner else validator.validate(_held_out_by(candidate, time_column))
        for candidate in candidates
    ]
    return select(candidates, judged)


def validate_again(
    validator: CrossValidator,
    candidate: Validated,
    *,
    time: str | None = None,
    group: str | None = None,
) -> Validated | None:
    """One more fit of a candidate, on all but its latest rows or some whole groups.

    It gives None where the rows cannot be divided so, which is no reason to fail the job.
    """
    try:
        return validator.validate(_held_out_by(candidate, time, group))
    except (InvalidInputError, TrainingError):
        return None


def _held_out_by(candidate: Validated, time: str | None, group: str | None = None) -> JobSpec:
    """The candidate's job as a single fit, with the hyperparameters that it has resolved."""
    spec = candidate.spec.model_copy(update={"model": candidate.manifest.spec.model})
    return spec.updated(
        "validation",
        fraction=DEFAULT_FRACTION,
        folds=None,
        refit=False,
        adaptive=False,
        time=time,
        group=group,
    )
