"""Statistical inference: a linear model's coefficients, their uncertainty, and what spoils them."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtr, stdtrit
from torch import Tensor

from models.errors import GradfitWarning, quote_names
from models.evaluation.equations import INTERCEPT, Coefficient, Equation
from models.families.linear import design
from models.families.linear.hessian import DenseHessian, InverseFactor, fits_in_matrix
from models.families.linear.newton import NewtonStep
from models.families.linear.problem import LinearProblem
from models.features.preprocessor import Preprocessor
from models.predictor import Manifest
from models.training.losses import Logistic, Squared

CONFIDENCE = 0.95
MAX_DESCRIBED_WEIGHTS = 200_000
# Near a finite optimum Newton's steps vanish. Towards an infinite one each moves a logit by 1.
MIN_RUNAWAY_STEP = 0.1


class Inference(NamedTuple):
    """What can be said of a fitted linear model."""

    equations: list[Equation]
    warnings: list[GradfitWarning]


def infer_at_optimum(problem: LinearProblem, last: NewtonStep, manifest: Manifest) -> Inference:
    """The coefficients after the solver's `last` step, with their uncertainty where it is valid."""
    preprocessor, theta = manifest.preprocessor, last.theta
    warnings = [] if last.has_converged else [_not_converged(last)]
    if problem.prior:  # the checks below need all of the rows
        return Inference(describe(theta, preprocessor), warnings)
    is_penalised = bool(problem.l1 or problem.l2)
    has_covariance = isinstance(problem.loss, Squared | Logistic) and fits_in_matrix(problem)

    if problem.rows.width >= len(problem.rows):
        warnings.append(_more_features_than_rows(problem))
    elif not is_penalised and problem.loss.has_link and _is_separable(problem, last):
        warnings = [_SEPARABLE]
    elif not is_penalised and last.has_converged and has_covariance:
        inverse = (last.hessian or DenseHessian(problem, theta)).inverse
        warnings += _collinear(problem, inverse, preprocessor)
        # Class weights are no measure of precision, so errors computed from them would be wrong.
        if manifest.spec.class_weight is None:
            return Inference(_with_uncertainty(theta, preprocessor, problem, inverse), warnings)
    return Inference(describe(theta, preprocessor), warnings)


def describe(theta: Tensor, preprocessor: Preprocessor) -> list[Equation]:
    """An equation for each output, or none if they are too large to show."""
    if theta.numel() > MAX_DESCRIBED_WEIGHTS:
        return []
    unscaled = _unscale(theta, preprocessor)
    if not unscaled.isfinite().all():
        return []
    names = [*preprocessor.feature_names(), INTERCEPT]
    equations = []
    for values in unscaled.T.tolist():
        pairs = zip(names, values, strict=True)
        coefficients = [Coefficient(feature=name, value=value) for name, value in pairs]
        equations.append(_in_column_order(coefficients, preprocessor))
    return equations


def _with_uncertainty(
    theta: Tensor, preprocessor: Preprocessor, problem: LinearProblem, inverse: InverseFactor
) -> list[Equation]:
    """The equation of an unpenalised least-squares or logistic optimum, with Wald tests."""
    rows = len(problem.rows)
    values = _unscale(theta, preprocessor)[:, 0].numpy()
    if rows <= inverse.rank or not np.isfinite(values).all():
        return describe(theta, preprocessor)
    # The covariance of θ is the inverse of the mean loss's Hessian, times this dispersion.
    if isinstance(problem.loss, Squared):
        degrees_of_freedom: float = rows - inverse.rank
        dispersion = 2 * problem.evaluate(theta).loss / degrees_of_freedom
    else:
        degrees_of_freedom, dispersion = math.inf, 1 / rows

    covariance_root = _unscale(inverse.root * math.sqrt(dispersion), preprocessor)
    errors = np.hypot.reduce(covariance_root.numpy(), 1)
    is_known = ~inverse.undetermined.numpy() & (errors > 0) & np.isfinite(errors)
    margins = errors * stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)
    p_values = 2 * stdtr(degrees_of_freedom, -np.abs(values) / np.where(is_known, errors, 1))

    def coefficient(index: int, name: str) -> Coefficient:
        value, margin = values[index], margins[index]
        if not is_known[index]:
            return Coefficient(feature=name, value=value)
        return Coefficient(
            feature=name,
            value=value,
            standard_error=errors[index],
            confidence_interval=(value - margin, value + margin),
            p_value=p_values[index],
        )

    names = [*preprocessor.feature_names(), INTERCEPT]
    return [_in_column_order([coefficient(*pair) for pair in enumerate(names)], preprocessor)]


def _unscale(theta: Tensor, preprocessor: Preprocessor) -> Tensor:
    """θ in the columns' own units. The map is linear, so it serves a root of θ's covariance too."""
    features = preprocessor.numeric_features
    centre = torch.tensor([feature.centre for feature in features], dtype=torch.float64)
    scale = torch.tensor([feature.scale for feature in features], dtype=torch.float64)
    unscaled = theta.clone()
    unscaled[: len(features)] /= scale[:, None]
    unscaled[-1] -= centre @ unscaled[: len(features)]
    return unscaled


def _in_column_order(coefficients: list[Coefficient], preprocessor: Preprocessor) -> Equation:
    """Sort coefficients from θ's order, with numbers before levels, into that of the columns."""
    sizes = [1] * len(preprocessor.numeric_features) + [v.size for v in preprocessor.vocabularies]
    order = np.repeat(preprocessor.feature_inputs, sizes).argsort(kind="stable")
    return Equation(intercept=coefficients[-1], coefficients=[coefficients[i] for i in order])


_SEPARABLE = GradfitWarning(
    code="separable",
    message="Some rows can be fitted perfectly, so without a penalty the best weights are "
    "infinite. The model stopped at large ones and is overconfident. Set model.l2.",
)


def _is_separable(problem: LinearProblem, last: NewtonStep) -> bool:
    if last.before.loss < 1e-10:
        return True
    step = problem.rows.to_device(last.theta - last.before.theta)
    moves = (design.times(block, step) for block in problem.rows.blocks())
    return last.is_last and any(move.abs().max() > MIN_RUNAWAY_STEP for move in moves)


def _not_converged(last: NewtonStep) -> GradfitWarning:
    if last.is_last:
        remedy = "Rounding errors blocked further progress; a small model.l2 usually cures that."
    else:
        remedy = "Raise training.epochs."
    message = f"Training stopped short of the optimum. {remedy}"
    return GradfitWarning(code="not_converged", message=message)


def _more_features_than_rows(problem: LinearProblem) -> GradfitWarning:
    message = (
        f"There are {problem.rows.width:,} features and only {len(problem.rows):,} rows, so "
        "many models fit equally well and single coefficients say little."
    )
    return GradfitWarning(code="more_features_than_rows", message=message)


def _collinear(
    problem: LinearProblem, inverse: InverseFactor, preprocessor: Preprocessor
) -> list[GradfitWarning]:
    is_collinear = (inverse.undetermined & (problem.free[:, 0] > 0))[:-1].tolist()
    # Columns are often missing together, and the weights of their gaps are of no interest.
    gaps = {f.name for f in preprocessor.numeric_features if f.is_indicator or f.is_blank}
    for vocabulary in preprocessor.vocabularies:
        if None in vocabulary.levels:
            gaps.add(vocabulary.names()[vocabulary.code_of[None]])
    collinear = compress(preprocessor.feature_names(), is_collinear)
    names = [name for name in collinear if name not in gaps]
    if not names:
        return []
    message = (
        f"These features are constant or follow exactly from each other: {quote_names(names)}. "
        "Predictions are sound, but their separate coefficients are not determined."
    )
    return [GradfitWarning(code="collinear", message=message)]
