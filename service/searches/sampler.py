"""The sampler and the pruner of a search, from Optuna: what to try next, and what to give up on.

The database holds the trials. A study is built from them for each call, so any worker may make it.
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
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from models.spec.search import Choices, Parameters, Range, Space
from service.db.tables import ACTIVE, Trial
from service.searches.schemas import higher_is_better
from service.searches.space import INTEGER_SETTINGS, contains

RANDOM_TRIALS = 5
MIN_TRIALS_BEFORE_PRUNING = 4
# A trial's curve has a point for each tenth of its epochs.
MIN_CURVE_POINTS_BEFORE_PRUNING = 4

optuna.logging.set_verbosity(optuna.logging.ERROR)


def propose(space: Space, metric: str, trials: Sequence[Trial], seed: int) -> Parameters:
    """The next trial's parameters, from a tree-structured Parzen estimator of the earlier ones."""
    distributions = {path: _distribution(path, dimension) for path, dimension in space.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS, seed=(seed + len(trials)) % 2**32
    )
    direction = StudyDirection.MAXIMIZE if higher_is_better(metric) else StudyDirection.MINIMIZE
    study = optuna.create_study(direction=direction, sampler=sampler)
    for trial in trials:
        point = {
            path: _encode(space[path], value)
            for path, value in trial.parameters.items()
            if path in space and contains(space[path], value)
        }
        # An initial trial may lie outside the space, and then tells the sampler nothing.
        if len(point) == len(space):
            study.add_trial(_for_sampler(trial, point, distributions))
    drawn = study.ask(distributions).params
    return {path: _decode(space[path], value) for path, value in drawn.items()}


def trials_to_prune(trials: Sequence[Trial]) -> list[Trial]:
    """The running trials whose validation loss is behind the median of the finished ones'."""
    pruner = optuna.pruners.MedianPruner(
        n_warmup_steps=MIN_CURVE_POINTS_BEFORE_PRUNING,
        n_min_trials=MIN_TRIALS_BEFORE_PRUNING,
        n_startup_trials=0,
    )
    finished = [trial for trial in trials if trial.status == "succeeded" and trial.curve]
    running = [trial for trial in trials if trial.status == "running" and trial.curve]
    study = optuna.create_study()
    study.add_trials(_for_pruner(trial) for trial in finished)
    return [trial for trial in running if pruner.prune(study, _for_pruner(trial))]


def _for_pruner(trial: Trial) -> FrozenTrial:
    curve = dict(enumerate(trial.curve, start=1))
    return create_trial(value=trial.curve[-1], intermediate_values=curve)


def _for_sampler(
    trial: Trial, point: dict[str, Any], distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    if trial.score is not None:
        state = TrialState.COMPLETE
    elif trial.status in ACTIVE:
        state = TrialState.RUNNING
    else:
        state = TrialState.PRUNED  # Optuna ranks these last, which suits a failure too.
    return create_trial(state=state, value=trial.score, params=point, distributions=distributions)


def _distribution(path: str, dimension: Range | Choices) -> BaseDistribution:
    if isinstance(dimension, Choices):
        # Choices are drawn by position, since Optuna's cannot be lists.
        return CategoricalDistribution(range(len(dimension.choices)))
    if path in INTEGER_SETTINGS:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def _encode(dimension: Range | Choices, value: Any) -> Any:
    return dimension.choices.index(value) if isinstance(dimension, Choices) else value


def _decode(dimension: Range | Choices, drawn: Any) -> Any:
    return dimension.choices[drawn] if isinstance(dimension, Choices) else drawn
