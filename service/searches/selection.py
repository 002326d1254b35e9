"""The choice of a search's winner: the defaults, unless a trial beats them by more than noise."""

import math
from collections.abc import Sequence
from statistics import NormalDist, stdev
from typing import NamedTuple

from models.evaluation.metrics import ClassificationScores, Metrics
from service.searches.schemas import Winner, higher_is_better

# The chance that luck alone lets any of a search's trials displace the defaults.
SIGNIFICANCE_LEVEL = 0.05
# Two models err on much the same rows, so their scores rise and fall together from one sample of
# rows to another. This is the correlation that is assumed between them.
SCORE_CORRELATION = 0.75
# For a mean of errors: its standard error on one row, over its value. Those of `mse`, `rmse` and
# `mae` hold for normal errors, and other losses are taken to vary as squared errors do.
RELATIVE_DEVIATIONS = {
    "mse": math.sqrt(2),
    "rmse": math.sqrt(1 / 2),
    "mae": math.sqrt(math.pi / 2 - 1),
    "loss": math.sqrt(2),
    "log_loss": math.sqrt(2),
}


class TrialResult(NamedTuple):
    """What a trial that has a score measured."""

    number: int
    score: float
    metrics: Metrics
    rows: int
    """The held-out rows behind the score."""


def choose_winner(
    ranked: Sequence[TrialResult], default: TrialResult, metric: str, trials: int
) -> Winner:
    """The best trial that clearly beats the `default` one, or else the default.

    `ranked` is best first, and `trials` counts all that were tried. It is a one-sided test of each
    trial's lead, with Bonferroni's correction, since the best of many trials is partly lucky.
    """
    best = ranked[0]
    if best.number == default.number:
        return Winner(trial=default.number, reason="It has the defaults, and no trial beat them.")
    critical_value = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / (trials - 1))

    def noise(trial: TrialResult) -> float:
        return critical_value * _standard_error(trial, default, metric)

    def comparison(trial: TrialResult) -> str:
        return (
            f"{_lead(trial, default, metric):.3g} in {metric}, where luck among {trials:,} trials "
            f"explains up to {noise(trial):.3g}"
        )

    for trial in ranked:
        if _lead(trial, default, metric) > noise(trial):
            reason = f"It beat the defaults by {comparison(trial)}."
            if trial is not best:
                reason += f" Trial {best.number} beat them by {comparison(best)}."
            return Winner(trial=trial.number, reason=reason)
    reason = (
        "It has the defaults, and no trial beat them by more than noise. "
        f"Trial {best.number} was ahead by {comparison(best)}."
    )
    return Winner(trial=default.number, reason=reason)


def _lead(trial: TrialResult, default: TrialResult, metric: str) -> float:
    difference = trial.score - default.score
    return difference if higher_is_better(metric) else -difference


def _standard_error(trial: TrialResult, default: TrialResult, metric: str) -> float:
    """That of the difference between two scores.

    A few folds may agree by chance, so it is at least what the number of rows implies.
    """
    of_one_score = _sampling_error(metric, (trial.score + default.score) / 2, default)
    from_rows = of_one_score * math.sqrt(2 * (1 - SCORE_CORRELATION))
    differences = []
    for first, second in zip(trial.metrics.folds or (), default.metrics.folds or (), strict=False):
        first_score, second_score = first.get(metric), second.get(metric)
        if first_score is not None and second_score is not None:
            differences.append(first_score - second_score)
    if len(differences) < 2:
        return from_rows
    return max(from_rows, stdev(differences) / math.sqrt(len(differences)))


def _sampling_error(metric: str, score: float, trial: TrialResult) -> float:
    """About how much such a score varies from one sample of the trial's rows to another."""
    if metric in RELATIVE_DEVIATIONS:
        return RELATIVE_DEVIATIONS[metric] * abs(score) / math.sqrt(trial.rows)
    if metric == "r2":
        return _sampling_error("mse", 1 - score, trial)
    # The others are shares. All but accuracy rest mostly on the rows of the rarest class.
    rows: float = trial.rows
    scores = trial.metrics.validation
    if metric != "accuracy" and isinstance(scores, ClassificationScores):
        supports = [entry.support for entry in scores.per_class if entry.support]
        rows *= min(supports) / sum(supports)
        if scores.positive_class is None:
            rows *= len(supports)  # a macro average evens out the classes' errors
    return math.sqrt(max(score * (1 - score), 0) / rows)
