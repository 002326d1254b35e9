"""What can be said of a linear model at its optimum."""

from typing import NamedTuple

from models.encoder import Encoder
from models.equations import Equation
from models.errors import GradfitWarning, quote_names
from models.linear import design
from models.linear.coefficients import describe, describe_with_uncertainty
from models.linear.curvature import MatrixCurvature, fits_in_matrix
from models.linear.newton import Step
from models.linear.problem import LinearProblem, to_device
from models.losses import Logistic, Poisson, Softmax, Squared
from models.spec import JobSpec

# Near a true optimum Newton's steps vanish; towards an infinite one each moves a logit by about 1.
RUNAWAY_STEP = 0.1


class Findings(NamedTuple):
    equations: list[Equation]
    warnings: list[GradfitWarning]


def pinned_weights(spec: JobSpec, encoder: Encoder) -> tuple[int, ...]:
    """The intercept if there is none; and with no penalty, each column's first level, since the
    others can only be measured against it."""
    pinned = [] if spec.model.fit_intercept else [-1]
    if spec.model.l1 == 0 and spec.model.l2 == 0 and spec.training.optimizer == "auto":
        firsts = [encoder.width + levels.start for levels in encoder.level_ranges]
        # Without an intercept, one column's levels take its place.
        pinned += firsts if spec.model.fit_intercept else firsts[1:]
    return tuple(pinned)


def examine(problem: LinearProblem, last: Step, encoder: Encoder, spec: JobSpec) -> Findings:
    theta, loss = last.theta, problem.loss
    warnings = [] if last.converged else [_not_converged(last)]
    if problem.rows.width >= len(problem.rows):
        message = (
            f"There are {problem.rows.width:,} features and only {len(problem.rows):,} rows, so "
            "many models fit equally well and single coefficients say little."
        )
        warnings.append(GradfitWarning(code="more_features_than_rows", message=message))
    elif problem.l1 or problem.l2:
        pass
    elif isinstance(loss, Logistic | Softmax | Poisson) and _runs_away(problem, last):
        message = (
            "Some rows can be fitted perfectly, so without a penalty the best weights are "
            "infinite. The model stopped at large ones and is overconfident. Set model.l2."
        )
        warnings = [GradfitWarning(code="separable", message=message)]
    elif last.converged and isinstance(loss, Squared | Logistic) and fits_in_matrix(problem):
        factor = (last.matrix or MatrixCurvature(problem, theta)).factor
        flags = (factor.undetermined & (problem.free[:, 0] > 0)).tolist()
        if tied := [
            name for name, flag in zip(encoder.feature_names(), flags, strict=False) if flag
        ]:
            message = (
                f"These features are constant or follow exactly from each other: "
                f"{quote_names(tied)}. Predictions are sound, but their separate coefficients "
                "are not determined."
            )
            warnings.append(GradfitWarning(code="collinear", message=message))
        if spec.class_weight is None:
            return Findings(describe_with_uncertainty(theta, encoder, problem, factor), warnings)
    return Findings(describe(theta, encoder), warnings)


def _not_converged(last: Step) -> GradfitWarning:
    remedy = (
        "Rounding errors blocked further progress; a small model.l2 usually cures that."
        if last.final
        else "Raise training.epochs."
    )
    return GradfitWarning(
        code="not_converged", message=f"Training stopped short of the optimum. {remedy}"
    )


def _runs_away(problem: LinearProblem, last: Step) -> bool:
    if last.before.loss < 1e-10:
        return True
    step = to_device(last.theta - last.before.theta, problem.rows)
    moves = (design.times(block, step) for block in problem.rows.blocks())
    return last.final and any(move.abs().max() > RUNAWAY_STEP for move in moves)
