"""Diagnostics: why a run diverged or crawled, in words that say what to change."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from models.data.tensors import EncodedRows, to_host
from models.errors import GradfitWarning, TrainingError
from models.features.preprocessor import Preprocessor
from models.spec.job import JobSpec
from models.training.loop import RECENT_EPOCHS, DivergenceError, TrainingLoop
from models.training.losses import Squared, constant_loss
from models.training.objective import Objective
from models.training.solvers import flat_gradient

SAMPLE_ROWS = 5000
DIVERGENCE_SAMPLE_ROWS = 2048
# Features whose typical sizes differ by this factor are said to be on different scales.
MIN_UNEVEN_SCALE_RATIO = 20
# A run has diverged if it ends this many times worse than both its start and a constant.
MIN_DIVERGED_RATIO = 1.5
# The loss of a noisy run jumps about, so it must stay this much worse, for this many epochs.
MIN_NOISY_DIVERGED_RATIO = 10
MIN_DIVERGED_EPOCHS = 3
# A smaller rise than this share of the loss may be jitter around an optimum.
MIN_RISE = 1e-3


class Diagnostics:
    """Explains one run of gradient descent. It is made before the run, to keep its start."""

    def __init__(
        self,
        objective: Objective,
        rows: EncodedRows,
        spec: JobSpec,
        preprocessor: Preprocessor,
        *,
        has_intercept: bool = True,
        max_eigenvalue: Callable[[], float] | None = None,
    ) -> None:
        """Give `max_eigenvalue` if the Hessian's top eigenvalue is the same at any weights."""
        self._trained = Objective(objective.network, objective.loss)
        self._untrained = Objective(copy.deepcopy(objective.network).eval(), objective.loss)
        self._rows = rows
        self._spec = spec
        self._preprocessor = preprocessor
        self._has_intercept = has_intercept
        self._max_eigenvalue = max_eigenvalue

    def check_run(self, loop: TrainingLoop) -> None:
        """Raise `DivergenceError` if the loss was running away, or the weights are far worse."""
        shown_loss = loop.last_loss * loop.loss_unit
        # A sample is enough to clear a run. To condemn one takes all rows, since the sample may
        # lack the few that the model fits well.
        sample = self._rows.sample(DIVERGENCE_SAMPLE_ROWS)
        if self._is_running_away(loop, sample) and self._is_running_away(loop, self._rows):
            raise DivergenceError(loop.epoch, shown_loss)
        if self._loss_if_diverged(sample) is None:
            return
        if (loss := self._loss_if_diverged(self._rows)) is not None:
            raise DivergenceError(loop.epoch, shown_loss, loss * loop.loss_unit)

    def _is_running_away(self, loop: TrainingLoop, rows: EncodedRows) -> bool:
        """Whether the last epochs' losses show divergence, whichever weights were restored."""
        training, losses = self._spec.training, list(loop.recent_losses)
        if len(losses) < MIN_DIVERGED_EPOCHS:
            return False
        is_steady = training.optimizer == "sgd" and training.batch_size == "full"
        has_risen = losses[-1] > max(losses[-2], (1 + MIN_RISE) * min(losses))
        if is_steady and has_risen and self._is_rate_unstable():
            return True

        constant = constant_loss(self._trained.loss, rows) * training.loss_multiple(len(self._rows))
        reference = max(loop.first_loss, constant) + torch.finfo(rows.numbers.dtype).eps
        # Noise makes a loss rise a few times in a row, but not this many.
        is_long_enough = is_steady or len(losses) == RECENT_EPOCHS
        keeps_rising = all(earlier < later for earlier, later in pairwise(losses))
        if is_long_enough and keeps_rising and losses[-1] > (1 + MIN_RISE) * reference:
            return True
        ratio = MIN_DIVERGED_RATIO if is_steady else MIN_NOISY_DIVERGED_RATIO
        return min(losses[-MIN_DIVERGED_EPOCHS:]) > ratio * reference

    def _is_rate_unstable(self) -> bool:
        """Whether plain descent on a quadratic is certain to explode, however slowly it starts."""
        training = self._spec.training
        limits_steps = training.normalize_gradient or training.clip_gradient
        if self._max_eigenvalue is None or limits_steps or training.schedule != "constant":
            return False
        stable_rate = self._largest_stable_rate()
        return stable_rate is not None and (training.learning_rate or 0) > stable_rate

    def _loss_if_diverged(self, rows: EncodedRows) -> float | None:
        start = float(self._untrained.evaluate(rows))
        end = float(self._trained.evaluate(rows))
        limit = MIN_DIVERGED_RATIO * max(start, constant_loss(self._trained.loss, rows))
        return None if end <= limit + torch.finfo(rows.numbers.dtype).eps else end

    def diverged(self, error: DivergenceError) -> TrainingError:
        """The error that a diverged job fails with."""
        outcome = _outcome(error.loss)
        if error.final_loss is not None:
            outcome = (
                f"was {error.loss:.3g}, and with the final weights {_outcome(error.final_loss)}"
            )
        rate = self._spec.training.learning_rate
        if rate is None:
            advice = "Look for extreme values in the features and the target."
        else:
            advice = f"The steps overshoot: set a lower training.learning_rate than {rate:g}."
        summary = f"Training diverged at epoch {error.epoch}: the loss {outcome}."
        return TrainingError("diverged", " ".join([summary, advice, *self._causes()]))

    def not_converged(self, reached: float, best: float, best_name: str) -> GradfitWarning:
        """The warning for a run whose loss `reached` is short of the `best` that is known."""
        sentences = [
            f"Training stopped short: the mean loss, with any penalty, is {reached:.6g} and "
            f"{best_name} is {best:.6g}.",
            "Try more epochs, another learning rate or a falling schedule; "
            'training.optimizer "auto" needs none of them.',
            *self._causes(),
        ]
        return GradfitWarning(code="not_converged", message=" ".join(sentences))

    def _causes(self) -> list[str]:
        return [sentence for sentence in (self._uneven_scales(), self._rate_advice()) if sentence]

    def _uneven_scales(self) -> str | None:
        numbers = to_host(self._rows.sample(SAMPLE_ROWS).numbers)
        root_mean_squares = numbers.square().mean(0).sqrt().tolist()
        features = zip(root_mean_squares, self._preprocessor.numeric_features, strict=True)
        sizes = [(size, repr(f.name)) for size, f in features if size > 0 and not f.is_indicator]
        if self._has_intercept:
            sizes.append((1.0, "the intercept's input"))
        if not sizes:
            return None
        large_size, large_name = max(sizes)
        small_size, small_name = min(sizes)
        if large_size < MIN_UNEVEN_SCALE_RATIO * small_size:
            return None
        return (
            f"The features are on very different scales: {large_name} is about {large_size:.3g} "
            f"and {small_name} about {small_size:.3g}, so no one learning rate suits both. "
            'Set preprocessing.scaling to "standard".'
        )

    def _largest_stable_rate(self) -> float | None:
        """SGD on a quadratic is stable below 2·(1 + momentum) over the Hessian's top eigenvalue."""
        training, rows = self._spec.training, len(self._rows)
        if not isinstance(self._trained.loss, Squared) or training.optimizer != "sgd":
            return None
        eigenvalue = (self._max_eigenvalue or self._max_eigenvalue_at_start)()
        eigenvalue = training.loss_multiple(rows) * eigenvalue + self._spec.model.l2_value
        if not 0 < eigenvalue < math.inf:
            return None
        return 2 * (1 + (training.momentum or 0)) / eigenvalue

    def _rate_advice(self) -> str | None:
        training, rows = self._spec.training, len(self._rows)
        rate = self._largest_stable_rate()
        if rate is None:
            return None
        sentence = f"The largest stable learning rate is about {rate:.3g}"
        if self._max_eigenvalue is None:
            sentence += " at the starting weights"
        if training.normalize_gradient:
            sentence += " for an unnormalised gradient"
        if training.batch_rows(rows) < rows:
            sentence += "; small batches are noisier and need a lower one"
        return f"{sentence}."

    def _max_eigenvalue_at_start(self) -> float:
        """The top eigenvalue of the untrained network's Hessian, by finite differences."""
        objective = copy.deepcopy(self._untrained)
        sample = self._rows.sample(SAMPLE_ROWS)
        step = 1e-2
        parameters = [
            parameter for parameter in objective.network.parameters() if parameter.numel()
        ]
        start = parameters_to_vector(parameters).detach()

        def gradient_at(weights: Tensor) -> Tensor:
            vector_to_parameters(weights, parameters)
            objective.network.zero_grad()
            objective.backward(sample)
            return flat_gradient(parameters)

        at_start = gradient_at(start)
        return power_iteration(
            lambda direction: (gradient_at(start + step * direction) - at_start) / step, start, 30
        )


def _outcome(loss: float) -> str:
    return f"reached {loss:.3g}" if math.isfinite(loss) else "overflowed"


def power_iteration(product: Callable[[Tensor], Tensor], like: Tensor, max_steps: int) -> float:
    """The largest eigenvalue of a symmetric linear map on tensors `like` this one, from below."""
    vector = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    estimate = 0.0
    for _ in range(max_steps):
        vector = product(vector / vector.norm())
        previous, estimate = estimate, float(vector.norm())
        if not math.isfinite(estimate) or abs(estimate - previous) <= 1e-6 * estimate:
            break
    return estimate
