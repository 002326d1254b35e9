"""Squared loss needs the rows once: after that, its Gram matrix stands in for them."""

from dataclasses import replace

from torch import Tensor

from models.linear import design
from models.linear.curvature import MatrixCurvature, fits_in_matrix
from models.linear.problem import Expansion, LinearProblem, to_device, to_host
from models.losses import Squared
from models.rows import Rows

ROWS_PER_FEATURE = 10
# Where less of the loss than this is left at the optimum, too many of its digits cancel.
SMALLEST_UNEXPLAINED = 1e-4
AGREEMENT = 1e-10


def is_worth_expanding(problem: LinearProblem) -> bool:
    is_long = len(problem.rows) > ROWS_PER_FEATURE * problem.rows.width
    return is_long and fits_in_matrix(problem) and isinstance(problem.loss, Squared)


def expand(problem: LinearProblem, *, to_the_last_digit: bool) -> LinearProblem:
    """The problem with an expansion of its loss, if that pays and keeps enough digits.

    An ill-conditioned or nearly perfect fit keeps them only when expanded about its optimum,
    and its last ones only by going back to the rows. An expansion that it has already is checked.
    """
    if not is_worth_expanding(problem):
        return problem
    first = problem.expansion or about_a_constant(problem)
    start, hessian = first.anchor, first.hessian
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


def about_a_constant(problem: LinearProblem) -> Expansion:
    """In one pass: the Gram matrix of the design, with the errors as one more column."""
    rows, start = problem.rows, problem.constant_model()
    constant, size = to_device(start[-1], rows), len(start)

    def sums_of(part: Rows) -> tuple[Tensor, Tensor, Tensor]:
        gram, moments, squares = (
            constant.new_zeros(shape) for shape in [(size, size), (size, 1), ()]
        )
        for block in part.blocks():
            weighted = block.weigh(errors := constant - block.target)
            design.add_gram(gram, block, block.weight)
            moments += design.transposed_times(block, weighted)
            squares += (weighted * errors).sum()
        return gram, moments, squares

    gram, moments, squares = (to_host(own) / len(rows) for own in design.summed(rows, 1, sums_of))
    return Expansion(start, float(squares), 2 * moments, 2 * design.mirrored(gram))
