"""The dashboard's wording and formatting of numbers, metrics and codes."""

from datetime import UTC, datetime
from typing import NamedTuple

from models.data.schema import Label, label_text
from models.errors import GradfitWarning, quote_names
from models.evaluation.metrics import (
    ClassificationScores,
    Metrics,
    RegressionScores,
    Scores,
    scalar_metrics,
)
from models.families.base import ModelFamily, get_family
from models.plugins import FAMILIES
from models.spec.job import JobSpec
from models.spec.sections import ModelSettings
from service.jobs.schemas import JobRead
from service.searches.schemas import higher_is_better


class MetricLabel(NamedTuple):
    """A metric's display name, and what it means in plain words."""

    title: str
    meaning: str


# Pages show the metrics in this order, so the most informative come first.
METRICS = {
    "rmse": MetricLabel("RMSE", "The typical miss; large ones weigh more"),
    "mae": MetricLabel("MAE", "The average miss"),
    "r2": MetricLabel("R²", "Variation explained; 1 is perfect"),
    "accuracy": MetricLabel("Accuracy", "The share of rows given the right class"),
    "roc_auc": MetricLabel(
        "ROC AUC", "How well classes are told apart; 0.5 is chance, 1 is perfect"
    ),
    "f1": MetricLabel("F1", "Precision and recall in one number; 1 is perfect"),
    "precision": MetricLabel("Precision", "Of the rows given a class, the share that have it"),
    "recall": MetricLabel("Recall", "Of the rows that have a class, the share that are given it"),
    "log_loss": MetricLabel("Log loss", "How far the probabilities are off; 0 is perfect"),
}
# With two classes, these are of the positive one.
CLASS_METRICS = ("f1", "precision", "recall")
HEADINGS = {
    "diverged": "The loss grew instead of falling",
    "time_limit": "The job ran out of time",
    "crashed": "The training process crashed",
    "leakage": "Some columns give the answer away",
    "no_better_than_guess": "The model is no better than a guess",
    "repeated_rows": "Repeated rows flatter the metrics",
    "out_of_range": "A value is far from those in training",
    "not_converged": "Training stopped short",
    "column_left_out": "Some columns were not used",
    "rows_without_target": "Some rows were not used",
    "unused_setting": "A setting had no effect",
    "collinear": "Some columns repeat each other",
    "separable": "The classes can be told apart perfectly",
    "imputed": "Blanks were filled in",
    "unseen_level": "A value is new to the model",
    "missing_marker": "A number was read as missing",
    "stray_values": "Some cells were read as missing",
}
BYTES_IN = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
SECONDS_IN = {"day": 86_400, "hour": 3600, "minute": 60}


def heading(code: str) -> str:
    """The heading above an error or a warning with this code."""
    return HEADINGS.get(code) or code.replace("_", " ").capitalize()


def number(value: float | None, digits: int = 4) -> str:
    """A number to `digits` significant digits. A large one is written out in full."""
    if value is None:
        return "–"
    needs_no_decimals = isinstance(value, int) or abs(value) >= 10 ** (digits - 1)
    if needs_no_decimals and abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def metric_value(name: str, value: float | None, digits: int = 4) -> str:
    if name == "accuracy" and value is not None:
        return f"{value:.1%}"
    return number(value, digits)


def metric_title(name: str, positive_class: Label | None = None) -> str:
    """Such as "RMSE", or "Recall of fraud"."""
    title = METRICS[name].title if name in METRICS else name
    if name in CLASS_METRICS and positive_class is not None:
        return f"{title} of {label_text(positive_class)}"
    return title


def positive_class(job: JobRead) -> Label | None:
    """The class that a job's metrics refer to, if it has succeeded and there are two."""
    scores = job.metrics.train if job.metrics else None
    return scores.positive_class if isinstance(scores, ClassificationScores) else None


def display(value: object) -> str:
    """A value of any type, such as a setting or a table's cell."""
    match value:
        case bool():
            return str(value).lower()
        case float() if value.is_integer() and abs(value) < 1e15:
            return f"{value:.0f}"
        case float() | None:
            return number(value, 6)
        case list():
            return quote_names(value, 6) or "none"
        case _:
            return str(value)


def count(amount: int, noun: str) -> str:
    """Such as "1 row" or "2,500 rows"."""
    return f"1 {noun}" if amount == 1 else f"{amount:,} {noun}s"


def file_size(size: int) -> str:
    for unit, unit_size in BYTES_IN.items():
        if size >= unit_size:
            return f"{size / unit_size:.1f} {unit}"
    return f"{size} B"


def duration(seconds: float) -> str:
    """A length of time, in the largest unit of which it holds at least two."""
    for unit, length in SECONDS_IN.items():
        if seconds >= 2 * length:
            return count(int(seconds // length), unit)
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def shown_metrics(scores: Scores | dict[str, float | None] | None) -> dict[str, float | None]:
    """Those of the scores that `METRICS` has a label for, in its order."""
    if scores is None:
        return {}
    values = scores if isinstance(scores, dict) else scalar_metrics(scores)
    return {name: values[name] for name in METRICS if name in values}


def best(name: str, values: list[float | None]) -> float | None:
    """The best of several values of one metric."""
    choose = max if higher_is_better(name) else min
    return choose((value for value in values if value is not None), default=None)


def verdict(metrics: Metrics, config: JobSpec, warnings: list[GradfitWarning]) -> str:
    """A few sentences that compare a model with the baseline, for a reader new to metrics."""
    scores = metrics.validation or metrics.train
    baseline_scores = metrics.baseline.validation or metrics.baseline.train
    name = "mae" if isinstance(scores, RegressionScores) else "accuracy"
    score = shown_metrics(scores)[name]
    baseline = shown_metrics(baseline_scores)[name]

    rows = "rows held out from training" if metrics.validation else "its own training rows"
    score_text = metric_value(name, score)
    baseline_text = metric_value(name, baseline)
    if name == "mae":
        sentences = [
            f"On {rows}, the model misses {config.target} by {score_text} on average.",
            f"Always guessing the same value misses by {baseline_text}.",
        ]
    else:
        sentences = [
            f"On {rows}, the model gets {config.target} right {score_text} of the time.",
            f"Always guessing the commonest class gets {baseline_text}.",
        ]
    if isinstance(scores, ClassificationScores) and scores.positive_class is not None:
        label = label_text(scores.positive_class)
        sentences.append(f"The model finds {scores.recall:.1%} of the rows whose class is {label}.")
    if any(warning.code == "no_better_than_guess" for warning in warnings):
        sentences.append("Allowing for chance, it is no better than a guess.")
    if not metrics.validation:
        sentences.append("No rows were held out, so new ones may fare worse.")
    return " ".join(sentences)


def largest(values: dict[str, float] | list[float], limit: int) -> list[tuple[object, float]]:
    """The `limit` values of greatest magnitude, each with its key or its index."""
    entries = values.items() if isinstance(values, dict) else enumerate(values)
    return sorted(entries, key=lambda entry: -abs(entry[1]))[:limit]


def families() -> dict[str, ModelFamily]:
    """Every model family, by the value that the form sends for it. The default comes first.

    That one is sent as no type at all, so that choosing an optimizer still gives a linear model.
    """
    default = ModelSettings().type
    others = {name: get_family(name) for name in FAMILIES.names if name != default}
    return {"": get_family(default), **others}


def family_noun(name: str) -> str:
    """What to call a model of this family, whose package may have been removed since."""
    return get_family(name).noun if name in FAMILIES.names else ModelFamily.noun
