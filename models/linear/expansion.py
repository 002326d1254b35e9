"""Squared loss needs the rows once: after that, its Gram matrix stands in for them."""

from dataclasses import replace

from models.linear.curvature import MatrixCurvature, fits_in_matrix, loss_hessians
from models.linear.problem import Expansion, LinearProblem
from models.losses import Squared

ROWS_PER_FEATURE = 10
# Where less of the loss than this is left at the optimum, too many of its digits cancel.
SMALLEST_UNEXPLAINED = 1e-4
AGREEMENT = 1e-10


def expand(problem: LinearProblem, *, to_the_last_digit: bool) -> LinearProblem:
    """The problem with an expansion of its loss, if that pays and keeps enough digits.

    An ill-conditioned or nearly perfect fit keeps them only when expanded about its optimum,
    and its last ones only by going back to the rows.
    """
    rows = problem.rows
    pays = len(rows) > ROWS_PER_FEATURE * rows.width and fits_in_matrix(problem)
    if not (pays and isinstance(problem.loss, Squared)):
        return problem
    start = problem.constant_model()
    hessian = loss_hessians(problem, start)[0]
    first = Expansion(start, *problem.pass_over_rows(start), hessian)
    expanded = replace(problem, hessian=hessian, expansion=first)
    curvature = MatrixCurvature(expanded, start)
    optimum = start - curvature.solve(expanded.evaluate(start).gradient)
    is_perfect = first.at(optimum)[0] < SMALLEST_UNEXPLAINED * first.loss
    if not (is_perfect or curvature.factor.ill_conditioned):
        return expanded
    if to_the_last_digit:
        return replace(expanded, expansion=None)
    near = Expansion(optimum, *problem.pass_over_rows(optimum), hessian)
    agrees = abs(near.at(start)[0] - first.loss) <= AGREEMENT * first.loss
    return replace(expanded, expansion=near if agrees else None)
