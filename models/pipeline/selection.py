"""Validating a job's candidates, choosing the one to serve, and estimating its error."""

from collections.abc import Sequence
from typing import NamedTuple

from models.errors import InvalidInputError, TrainingError
from models.evaluation.estimate import Estimate
from models.families.base import get_family
from models.pipeline import shift
from models.pipeline.cross_validation import CandidateResult, CrossValidator
from models.spec.job import JobSpec
from models.training.callbacks import Callback
from models.validation.strategy import DEFAULT_FRACTION


class SelectionResult(NamedTuple):
    """The candidate to serve, and the validations that the selection was made by."""

    winner: int
    """The index of the candidate to serve."""
    candidates: list[CandidateResult]
    """Each candidate's validation as the job planned it. The winner's gives the served fit."""
    evaluated: list[CandidateResult]
    """The validations that count: `candidates`, or those on later rows if these proved harder."""
    estimate: Estimate
    """The estimate of the winner's error, on the rows of `evaluated`."""

    @property
    def planned_winner(self) -> CandidateResult:
        """The winner's entry in `candidates`."""
        return self.candidates[self.winner]

    @property
    def evaluated_winner(self) -> CandidateResult:
        """The winner's entry in `evaluated`."""
        return self.evaluated[self.winner]

    @property
    def uses_later_rows(self) -> bool:
        return self.evaluated is not self.candidates


def select_model(
    validator: CrossValidator,
    job: JobSpec,
    specs: Sequence[JobSpec],
    recorders: Sequence[Callback],
    time_column: str | None,
) -> SelectionResult:
    """Select among the job's candidate `specs`, by its latest rows if those are clearly harder."""
    family = get_family(job.model.type)

    def select(
        candidates: list[CandidateResult], evaluated: list[CandidateResult]
    ) -> SelectionResult:
        winner, estimate = family.select(
            evaluated[0].manifest, [each.estimate for each in evaluated]
        )
        return SelectionResult(winner, candidates, evaluated, estimate)

    candidates = list(map(validator.validate, specs, recorders))
    selection = select(candidates, candidates)
    if time_column is None:
        return selection

    # Only the winner is tried at first, since on most tables later rows are no harder.
    winner = selection.planned_winner
    later = validate_again(validator, winner, time=time_column)
    if not later or not shift.is_clearly_harder(winner.manifest, later.estimate, winner.estimate):
        return selection
    # This split by time has worked for the winner, so it will not be refused for the others.
    evaluated = [
        later if candidate is winner else validator.validate(_held_out_by(candidate, time_column))
        for candidate in candidates
    ]
    return select(candidates, evaluated)


def validate_again(
    validator: CrossValidator,
    candidate: CandidateResult,
    *,
    time: str | None = None,
    group: str | None = None,
) -> CandidateResult | None:
    """One more fit of a candidate, on all but its latest rows or some whole groups.

    It gives None where the rows cannot be divided so, which is no reason to fail the job.
    """
    try:
        return validator.validate(_held_out_by(candidate, time, group))
    except (InvalidInputError, TrainingError):
        return None


def _held_out_by(candidate: CandidateResult, time: str | None, group: str | None = None) -> JobSpec:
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
