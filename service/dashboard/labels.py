"""Numbers, metrics and codes, as a person would say them."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from models.errors import quote_names
from models.metrics import Metrics, RegressionScores, Scores, figures
from models.spec import JobSpec
from service.searches.schemas import higher_is_better


class Metric(NamedTuple):
    title: str
    meaning: str


METRICS = {
    "rmse": Metric("RMSE", "The typical miss; large ones weigh more"),
    "mae": Metric("MAE", "The average miss"),
    "r2": Metric("R²", "Variation explained; 1 is perfect"),
    "accuracy": Metric("Accuracy", "The share of rows given the right class"),
    "roc_auc": Metric("ROC AUC", "How well classes are told apart; 0.5 is chance, 1 is perfect"),
    "f1": Metric("F1", "Precision and recall in one figure; 1 is perfect"),
    "precision": Metric("Precision", "Of the rows given a class, the share that have it"),
    "recall": Metric("Recall", "Of the rows that have a class, the share that are given it"),
    "log_loss": Metric("Log loss", "How far the probabilities are off; 0 is perfect"),
}
KINDS = {"linear": "linear model", "mlp": "neural network", "auto": "better of two models"}
HEADINGS = {
    "diverged": "The loss grew instead of falling",
    "time_limit": "The job ran out of time",
    "crashed": "The training process crashed",
    "leakage": "Some columns give the answer away",
    "not_converged": "Training stopped short",
    "column_left_out": "Some columns were not used",
    "rows_without_target": "Some rows were not used",
    "unused_setting": "A setting had no effect",
    "collinear": "Some columns repeat each other",
    "separable": "The classes can be told apart perfectly",
    "imputed": "Blanks were filled in",
    "unseen_level": "A value is new to the model",
    "stray_values": "Some cells were read as missing",
}


def heading(code: str) -> str:
    return HEADINGS.get(code) or code.replace("_", " ").capitalize()


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "–"
    is_whole = isinstance(value, int) or abs(value) >= 10 ** (digits - 1)
    return f"{value:,.0f}" if is_whole and abs(value) < 1e12 else f"{value:.{digits}g}"


def score(name: str, value: float | None, digits: int = 4) -> str:
    return f"{value:.1%}" if name == "accuracy" and value is not None else number(value, digits)


def title(name: str) -> str:
    return METRICS[name].title if name in METRICS else name


def setting(value: object) -> str:
    """A setting, or a cell."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    if isinstance(value, list):
        return quote_names(value, 6) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return number(value, 6) if isinstance(value, float | None) else str(value)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def size(amount: int) -> str:
    power = min(int(math.log2(max(amount, 1))) // 10, 4)
    return f"{amount / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(int(seconds // length), unit)
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def shown(scores: Scores | dict[str, float | None] | None) -> dict[str, float | None]:
    """The figures that have words, the most telling first."""
    found = scores if isinstance(scores, dict) else figures(scores) if scores else {}
    return {name: found[name] for name in METRICS if name in found}


def best(name: str, values: list[float | None]) -> float | None:
    choose = max if higher_is_better(name) else min
    return choose((value for value in values if value is not None), default=None)


def verdict(metrics: Metrics, config: JobSpec) -> str:
    scores = metrics.validation or metrics.train
    baseline = metrics.baseline.validation or metrics.baseline.train
    rows = "rows held out from training" if metrics.validation else "its own training rows"
    name = "mae" if isinstance(scores, RegressionScores) else "accuracy"
    own, constant = figures(scores)[name], figures(baseline)[name]
    if name == "mae":
        said = f"On {rows}, the model misses {config.target} by {number(own)} on average. "
        said += f"Always guessing the same value misses by {number(constant)}."
    else:
        said = f"On {rows}, the model gets {config.target} right {score(name, own)} of the time. "
        said += f"Always guessing the commonest class gets {score(name, constant)}."
    # A quantile is meant to miss on one side.
    if best(name, [own, constant]) == constant and config.model.loss != "quantile":
        said += " By this measure the model is no better than a guess."
    if not metrics.validation:
        said += " No rows were held out, so new ones may fare worse."
    return said


def largest(values: dict[str, float] | list[float], most: int) -> list[tuple[object, float]]:
    """With their names, or their indexes."""
    entries = values.items() if isinstance(values, dict) else enumerate(values)
    return sorted(entries, key=lambda entry: -abs(entry[1]))[:most]
