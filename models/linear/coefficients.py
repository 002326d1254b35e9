"""A linear model's weights in the columns' own units, with their uncertainty where it is known."""

import math

import numpy as np
import torch
from scipy.special import stdtr, stdtrit
from torch import Tensor

from models.encoder import Encoder
from models.equations import INTERCEPT, Coefficient, Equation
from models.linear.curvature import Factor
from models.linear.problem import LinearProblem
from models.losses import Squared

CONFIDENCE = 0.95
MAX_DESCRIBED = 200_000


def in_own_units(theta: Tensor, encoder: Encoder) -> Tensor:
    """Undo the scaling. This is linear in θ, so it serves a root of θ's covariance too."""
    _, centre, scale = map(torch.from_numpy, encoder.fill_centre_scale)
    own = theta.clone()
    own[: len(scale)] /= scale[:, None]
    own[-1] -= centre @ own[: len(scale)]
    return own


def describe(theta: Tensor, encoder: Encoder) -> list[Equation]:
    if theta.numel() > MAX_DESCRIBED or not in_own_units(theta, encoder).isfinite().all():
        return []
    names = [*encoder.feature_names(), INTERCEPT]
    return [
        _arrange(
            [Coefficient(feature=n, value=v) for n, v in zip(names, own, strict=True)], encoder
        )
        for own in in_own_units(theta, encoder).T.tolist()
    ]


def describe_with_uncertainty(
    theta: Tensor, encoder: Encoder, problem: LinearProblem, factor: Factor
) -> list[Equation]:
    """For an unpenalised least-squares or logistic optimum, from its Hessian."""
    rows = problem.rows
    if len(rows) <= factor.rank or not in_own_units(theta, encoder).isfinite().all():
        return describe(theta, encoder)
    if isinstance(problem.loss, Squared):
        freedom: float = len(rows) - factor.rank
        variance = 2 * problem.evaluate(theta).loss / freedom
    else:
        freedom, variance = math.inf, 1 / len(rows)

    values = in_own_units(theta, encoder)[:, 0].numpy()
    errors = np.hypot.reduce(in_own_units(factor.root * math.sqrt(variance), encoder).numpy(), 1)
    known = ~factor.undetermined.numpy() & (errors > 0) & np.isfinite(errors)
    margins = errors * stdtrit(freedom, (1 + CONFIDENCE) / 2)
    p_values = 2 * stdtr(freedom, -np.abs(values) / np.where(known, errors, 1))
    entries = [
        Coefficient(
            feature=name,
            value=values[index],
            standard_error=errors[index],
            confidence_interval=(values[index] - margins[index], values[index] + margins[index]),
            p_value=p_values[index],
        )
        if known[index]
        else Coefficient(feature=name, value=values[index])
        for index, name in enumerate([*encoder.feature_names(), INTERCEPT])
    ]
    return [_arrange(entries, encoder)]


def _arrange(entries: list[Coefficient], encoder: Encoder) -> Equation:
    """Put the weights, which run numbers first and levels after, in the order of the columns."""
    position = {column.name: index for index, column in enumerate(encoder.inputs)}
    columns = [feature.column for feature in encoder.numbers]
    columns += [feature.column for feature in encoder.categories for _ in range(feature.size)]
    order = sorted(range(len(columns)), key=lambda index: position[columns[index]])
    return Equation(intercept=entries[-1], coefficients=[entries[index] for index in order])
