"""What to try next and what to give up on, from Optuna.

The database holds the trials, so a study is built afresh for each question and any worker may ask.
"""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from service.db.tables import ACTIVE, Trial
from service.searches.schemas import Choices, Parameters, Range, Space, higher_is_better
from service.searches.space import WHOLE

RANDOM_TRIALS = 5
TRIALS_BEFORE_PRUNING = 4
TENTHS_BEFORE_PRUNING = 4

optuna.logging.set_verbosity(optuna.logging.ERROR)


def propose(space: Space, metric: str, trials: Sequence[Trial], seed: int) -> Parameters:
    distributions = {path: _distribution(path, dimension) for path, dimension in space.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS, seed=(seed + len(trials)) % 2**32
    )
    is_gain = higher_is_better(metric)
    study = optuna.create_study(direction="maximize" if is_gain else "minimize", sampler=sampler)
    for trial in trials:
        point = {
            path: _encode(space[path], value)
            for path, value in trial.parameters.items()
            if path in space and _holds(space[path], value)
        }
        if len(point) == len(space):
            study.add_trial(_as_tried(trial, point, distributions))
    drawn = study.ask(distributions).params
    return {path: _decode(space[path], value) for path, value in drawn.items()}


def laggards(trials: Sequence[Trial]) -> list[Trial]:
    """The running trials whose validation loss is behind the median of the finished ones'."""
    pruner = optuna.pruners.MedianPruner(
        n_warmup_steps=TENTHS_BEFORE_PRUNING, n_min_trials=TRIALS_BEFORE_PRUNING, n_startup_trials=0
    )
    study = optuna.create_study()
    study.add_trials(_as_curve(t) for t in trials if t.status == "succeeded" and t.curve)
    running = (trial for trial in trials if trial.status == "running" and trial.curve)
    return [trial for trial in running if pruner.prune(study, _as_curve(trial))]


def _as_curve(trial: Trial) -> FrozenTrial:
    return create_trial(value=trial.curve[-1], intermediate_values=dict(enumerate(trial.curve, 1)))


def _as_tried(
    trial: Trial, point: dict[str, Any], distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    """A trial that ended with no score counts as pruned, which Optuna ranks last."""
    unscored = TrialState.RUNNING if trial.status in ACTIVE else TrialState.PRUNED
    state = unscored if trial.score is None else TrialState.COMPLETE
    return create_trial(state=state, value=trial.score, params=point, distributions=distributions)


def _distribution(path: str, dimension: Range | Choices) -> BaseDistribution:
    if isinstance(dimension, Choices):
        # By position, since Optuna's choices cannot be lists.
        return CategoricalDistribution(range(len(dimension.choices)))
    if path in WHOLE:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def _holds(dimension: Range | Choices, value: Any) -> bool:
    if isinstance(dimension, Choices):
        return value in dimension.choices
    return isinstance(value, int | float) and dimension.low <= value <= dimension.high


def _encode(dimension: Range | Choices, value: Any) -> Any:
    return dimension.choices.index(value) if isinstance(dimension, Choices) else value


def _decode(dimension: Range | Choices, drawn: Any) -> Any:
    return dimension.choices[drawn] if isinstance(dimension, Choices) else drawn
