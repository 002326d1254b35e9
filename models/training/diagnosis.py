"""Why a run with a learning rate diverged or crawled, in words that say what to change."""

import copy
import math
from dataclasses import dataclass, replace

from torch import Tensor

from models.encoder import Encoder
from models.errors import GradfitWarning, TrainingError
from models.linear import newton
from models.linear.curvature import largest_eigenvalue
from models.linear.problem import LinearProblem, to_host
from models.losses import Loss, Squared
from models.networks import Linear, Network
from models.rows import Rows
from models.spec import JobSpec
from models.training.loop import DivergenceError
from models.training.objectives import Learner, RowsObjective, mean_loss, whole_objective

SAMPLE_ROWS = 5000
UNEVEN_SCALES = 20
DIVERGED_RATIO = 1.5


@dataclass(frozen=True)
class Diagnosis:
    spec: JobSpec
    encoder: Encoder
    untrained: Network
    problem: LinearProblem
    """The model's own, or for a network that of the linear model which it should beat."""

    @property
    def rows(self) -> Rows:
        return self.problem.rows

    @property
    def loss(self) -> Loss:
        return self.problem.loss

    def loss_if_worse(self, trained: Network, rows: Rows) -> float | None:
        """The final loss, if it is far above both the starting one and a constant's."""
        problem = LinearProblem(rows, self.loss)
        constant = problem.evaluate(problem.constant_model()).loss
        start, end = (
            float(mean_loss(n.eval(), self.loss, rows)) for n in (self.untrained, trained)
        )
        return None if end <= DIVERGED_RATIO * max(start, constant) + problem.precision else end

    def diverged(self, error: DivergenceError) -> TrainingError:
        size = f"reached {error.loss:.3g}" if math.isfinite(error.loss) else "overflowed"
        if self.spec.training.learning_rate is None:
            advice = ["Look for extreme values in the features and the target."]
        else:
            rate = self.spec.training.learning_rate
            advice = [f"The steps overshoot: set a lower training.learning_rate than {rate:g}."]
        sentences = [f"Training diverged at epoch {error.epoch}: the loss {size}.", *advice]
        return TrainingError("diverged", " ".join(sentences + self._causes()))

    def stopped_short(self, trained: Network, unit: float) -> GradfitWarning | None:
        """Compare with the best linear model: the optimum, or a mark that a network should pass."""
        problem = self.problem
        if not isinstance(trained, Linear):
            problem = replace(
                problem, rows=self.rows.sample(max(SAMPLE_ROWS, 20 * self.rows.width))
            )
        constant = problem.evaluate(problem.constant_model())
        if isinstance(trained, Linear):
            point = problem.evaluate(to_host(trained.theta))
            reached, margin, mark = point.objective, 1.001, "its optimum"
        else:
            reached = float(mean_loss(trained, self.loss, problem.rows))
            margin, mark = 1.1, "that of a linear model"
        best = problem.evaluate(newton.solve_roughly(problem)).objective
        if reached <= margin * best + (margin - 1) * 1e-4 * constant.objective:
            return None
        if not isinstance(trained, Linear) and reached < 0.01 * constant.objective:
            return None
        sentences = [
            f"Training stopped short: the mean loss, with any penalty, is {reached * unit:.6g} and "
            f"{mark} is {best * unit:.6g}.",
            "Try more epochs, another learning rate or a falling schedule; "
            'training.optimizer "auto" needs none of them.',
        ]
        return GradfitWarning(code="not_converged", message=" ".join(sentences + self._causes()))

    def _causes(self) -> list[str]:
        return [sentence for sentence in (self._uneven_scales(), self._stable_rate()) if sentence]

    def _uneven_scales(self) -> str | None:
        numbers = to_host(self.rows.sample(SAMPLE_ROWS).numbers)
        typical = numbers.square().mean(0).sqrt().tolist()
        names = [repr(feature.column) for feature in self.encoder.numbers]
        sizes = [(size, name) for size, name in zip(typical, names, strict=False) if size > 0]
        if self.spec.model.fit_intercept:
            sizes.append((1.0, "the intercept's input"))
        if not sizes or max(sizes)[0] < UNEVEN_SCALES * min(sizes)[0]:
            return None
        (large, largest), (small, smallest) = max(sizes), min(sizes)
        return (
            f"The features are on very different scales: {largest} is about {large:.3g} and "
            f"{smallest} about {small:.3g}, so no one learning rate suits both. "
            'Set preprocessing.scaling to "standard".'
        )

    def _stable_rate(self) -> str | None:
        """Descent on a quadratic is stable below 2·(1 + momentum) over its sharpest curvature."""
        training = self.spec.training
        if not isinstance(self.loss, Squared) or training.optimizer != "sgd":
            return None
        batch, scale = training.batch_rows(len(self.rows)), training.loss_multiple(len(self.rows))
        sharpest = scale * self._sharpest_curvature() + self.spec.model.ridge
        if not 0 < sharpest < math.inf:
            return None
        rate = 2 * (1 + (training.momentum or 0)) / sharpest
        conditions = [
            "" if isinstance(self.untrained, Linear) else " at the starting weights",
            " for an unnormalised gradient" if training.normalize_gradient else "",
            "" if batch == len(self.rows) else "; small batches are noisier and need a lower one",
        ]
        return f"The largest stable learning rate is about {rate:.3g}{''.join(conditions)}."

    def _sharpest_curvature(self) -> float:
        """The Hessian's top eigenvalue, from differences of gradients: exact for a linear model."""
        learner = Learner(copy.deepcopy(self.untrained).eval(), self.loss)
        start, is_linear = learner.weights.clone(), isinstance(learner.network, Linear)
        if is_linear:
            objective, nudge = whole_objective(learner, self.problem), 1e3
        else:
            objective, nudge = RowsObjective(learner, self.rows.sample(SAMPLE_ROWS)), 1e-2

        def gradient_at(weights: Tensor) -> Tensor:
            learner.weights.copy_(weights)
            return objective.differentiate()[1].clone()

        at_start = gradient_at(start)
        return largest_eigenvalue(
            lambda direction: (gradient_at(start + nudge * direction) - at_start) / nudge,
            start,
            steps=200 if is_linear else 30,
        )
