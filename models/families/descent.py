"""Training by `sgd`, `adam` or `lbfgs`, which works alike for every differentiable family."""

from collections.abc import Sequence

from torch.optim import Optimizer

from models.data.tensors import EncodedRows
from models.errors import conflict
from models.families.planning import Planner
from models.spec.job import JobSpec
from models.spec.search import Range, Space
from models.spec.sections import EarlyStopping
from models.training.diagnostics import Diagnostics
from models.training.loop import DivergenceError, TrainingLoop
from models.training.objective import Objective, Penalty
from models.training.optimizers import named_optimizer
from models.training.solvers import GradientDescent, Lbfgs, Solver

DEFAULT_EPOCHS = 1000
DEFAULT_EPOCHS_WITHOUT_RATE = 500
DEFAULT_SGD_RATE = 0.01
# The settings that mean nothing to an optimizer that chooses its own steps.
RATE_SETTINGS = (
    "learning_rate",
    "schedule",
    "warmup",
    "batch_size",
    "reduction",
    "normalize_gradient",
    "clip_gradient",
    "time_budget",
)


def check_optimizer(planner: Planner) -> None:
    """Refuse or drop the settings that the job's optimizer cannot honour."""
    optimizer = planner.spec.training.optimizer
    if optimizer == "lbfgs" and planner.spec.model.l1:
        raise conflict('lbfgs needs a smooth objective, and l1 is not. Use optimizer "auto".')
    if optimizer != "sgd":
        planner.ignore("training", ["momentum"], 'it is for optimizer "sgd"')


def plan_without_rate(planner: Planner) -> None:
    """The defaults of an optimizer that chooses its own steps, on all rows at once."""
    training = planner.spec.training
    if training.batch_size == "full":
        planner.set("training", batch_size=None)
    reason = f'optimizer "{training.optimizer}" finds its own steps, unlike "sgd" and "adam"'
    planner.ignore("training", RATE_SETTINGS, reason)
    planner.default("training", epochs=DEFAULT_EPOCHS_WITHOUT_RATE)


def plan_with_rate(planner: Planner, batch_size: int | str, adam_rate: float) -> None:
    """The defaults of `sgd` and `adam`."""
    if planner.spec.training.optimizer == "sgd":
        planner.default("training", learning_rate=DEFAULT_SGD_RATE, momentum=0.0)
    else:
        planner.default("training", learning_rate=adam_rate)
    planner.default(
        "training", batch_size=batch_size, epochs=DEFAULT_EPOCHS, schedule="constant", warmup=0.0
    )
    name_full_batch(planner)


def name_full_batch(planner: Planner) -> None:
    """Show a batch size that covers all the rows as "full"."""
    if planner.spec.training.batch_rows(planner.served_rows) == planner.served_rows:
        planner.set("training", batch_size="full")


def plan_early_stopping(planner: Planner, *, can_validate: bool, by_default: bool) -> None:
    """Resolve `early_stopping`. It is on `by_default` only if the user left the epochs out too."""
    stopping = planner.spec.training.early_stopping
    if stopping is None:
        stopping = by_default and can_validate and planner.requested.training.epochs is None
    if stopping and not can_validate:
        raise conflict("Early stopping needs held-out rows. Set validation.fraction above 0.")
    planner.set("training", early_stopping=EarlyStopping() if stopping is True else stopping)


def rate_space(spec: JobSpec, factor: float) -> Space:
    """A search range of `factor` times either side of the job's learning rate, if it has one."""
    rate = spec.training.learning_rate
    if rate is None:
        return {}
    return {"training.learning_rate": Range(low=rate / factor, high=rate * factor, log=True)}


def descend(
    loop: TrainingLoop,
    objective: Objective,
    rows: EncodedRows,
    spec: JobSpec,
    diagnostics: Diagnostics,
    optimizers: Sequence[Optimizer] | None = None,
) -> None:
    """Train with `optimizers`, or the one that the job names. Divergence fails with advice."""
    penalty = Penalty(loop.network, spec.model.l1, spec.model.l2_value)
    solver: Solver
    if spec.training.optimizer == "lbfgs":
        solver = Lbfgs(objective, penalty, rows)
    else:
        optimizers = optimizers or [named_optimizer(loop.network.parameters(), spec.training)]
        solver = GradientDescent(objective, penalty, optimizers, rows, spec.training, loop.callback)
    try:
        loop.run(solver)
        diagnostics.check_run(loop)
    except DivergenceError as error:
        raise diagnostics.diverged(error) from None


def stopped_on_purpose(loop: TrainingLoop) -> bool:
    """Whether early stopping ended a run that was making progress, rather than diverging."""
    return loop.stopped_early and loop.last_loss < loop.first_loss
