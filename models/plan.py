"""Checking a job against its dataset's columns, and filling in every default."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from models.columns import ColumnProfile
from models.errors import MAX_REPORTED, GradfitWarning, conflict
from models.holding import for_comparing, plan_validation, training_rows, unreserved_rows
from models.recipes import MEMBERS, Recipe, ensemble_recipe, plain_recipe
from models.selection import check_sample_weight, choose_features, choose_task, find_column
from models.spec import (
    EarlyStopping,
    JobSpec,
    ModelSpec,
    Section,
    Task,
    TrainingSpec,
)
from models.splits import too_few
from models.target import as_labels, weights_by_class

FEWEST_ROWS_TO_POOL = 100
SOLVER_EPOCHS = 500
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

SectionType = TypeVar("SectionType", bound=Section)


class Plan(NamedTuple):
    spec: JobSpec
    warnings: list[GradfitWarning]


def plan_job(spec: JobSpec, profiles: Sequence[ColumnProfile], table_rows: int) -> Plan:
    columns = {column.name: column for column in profiles}
    target = find_column(columns, spec.target, "target")
    rows = table_rows - target.missing
    task = choose_task(spec, target, rows)
    check_sample_weight(spec, columns)
    _check_class_weight(spec, target, task)
    features, warnings = choose_features(spec, columns)
    if target.missing:
        message = f"{target.missing:,} of {table_rows:,} rows have no target and were left out."
        warnings.append(GradfitWarning(code="rows_without_target", message=message))

    rows = unreserved_rows(spec.validation, rows)
    planned = spec.model_copy(update={"task": task, "features": features})
    if spec.model.type == "auto":
        validation = for_comparing(spec.validation, columns, rows)
        planned = planned.model_copy(update={"validation": validation})
        plan_candidates(planned, profiles, table_rows)  # so that a conflict is found now
    else:
        planner = _Planner(planned, task, rows, columns)
        planned = planner.resolve()
        warnings = planner.warnings + warnings
    for name in (spec.target, *features):
        warnings += columns[name].warnings
    return Plan(planned, warnings[:MAX_REPORTED])


def plan_candidates(
    spec: JobSpec, profiles: Sequence[ColumnProfile], table_rows: int
) -> list[JobSpec]:
    """The jobs that a planned one stands for: itself, or for `auto` a linear one and a network."""
    if spec.model.type != "auto":
        return [spec]
    if spec.training.optimizer != "auto":
        raise conflict('model.type "auto" picks its own optimizers. Leave training.optimizer out.')
    linear = spec.model.model_copy(update={"type": "linear"})
    if spec.task == "regression":
        linear = _fill(linear, l2="auto")
    network = spec.model.model_copy(update={"type": "mlp", "l1": 0.0, "l2": None})
    changes: list[dict[str, Section]] = [
        {"model": linear, "training": TrainingSpec(device=spec.training.device)},
        {"model": network},
    ]
    return [plan_job(spec.model_copy(update=c), profiles, table_rows).spec for c in changes]


def _check_class_weight(spec: JobSpec, target: ColumnProfile, task: Task) -> None:
    if spec.class_weight is not None and task == "regression":
        raise conflict("class_weight is for classification. Use sample_weight to weight rows.")
    if isinstance(spec.class_weight, dict) and len(target.top) == target.distinct:
        weights_by_class(spec.class_weight, as_labels([top.value for top in target.top], target))


def _fill(section: SectionType, **defaults: Any) -> SectionType:
    unset = {name: value for name, value in defaults.items() if getattr(section, name) is None}
    return section.model_copy(update=unset)


def _by_recipe(training: TrainingSpec, rows: int, recipe: Recipe, validates: bool) -> TrainingSpec:
    # Even batches, since a small last one would make a noisy step.
    training = _fill(training, batch_size=math.ceil(rows / max(1, rows // recipe.batch_size)))
    epochs = training.epochs or math.ceil(
        recipe.steps / math.ceil(rows / training.batch_rows(rows))
    )
    return _fill(
        training,
        epochs=epochs,
        learning_rate=recipe.learning_rate,
        schedule="linear",
        warmup=recipe.warmup,
        # The rate falls to 0 over the run, so the run is seen through and its best epoch kept.
        early_stopping=validates and EarlyStopping(patience=epochs),
    )


class _Planner:
    def __init__(
        self, spec: JobSpec, task: Task, rows: int, columns: Mapping[str, ColumnProfile]
    ) -> None:
        self.spec, self.task, self.rows, self.columns = spec, task, rows, columns
        self.inputs = [columns[name] for name in spec.features or ()]
        self.warnings: list[GradfitWarning] = []
        self.linear = spec.model.type == "linear"
        self.automatic = spec.training.optimizer == "auto"
        spelt_out = (spec.model.hidden, spec.model.activation, spec.model.dropout) != (None,) * 3
        usual = MEMBERS if self.automatic and not spelt_out else 1
        self.members = 1 if self.linear else spec.model.members or usual

    def resolve(self) -> JobSpec:
        validation = plan_validation(
            self.spec.validation,
            self.columns,
            self.rows,
            members=self.members,
            refits_cheaply=self.spec.is_solved,
        )
        fewest_rows = training_rows(validation, self.rows)
        served_rows = self.rows if validation.refit else fewest_rows
        # Each member needs a row to hold out.
        if self.spec.warm_start and fewest_rows < self.members:
            raise too_few("training rows, one for each member", fewest_rows, self.members)
        self.members = min(self.members, fewest_rows)
        recipe = (ensemble_recipe if self.members > 1 else plain_recipe)(served_rows)
        least = 2 if self.rows >= FEWEST_ROWS_TO_POOL else 1
        return self.spec.model_copy(
            update={
                "model": self._model(served_rows, recipe),
                "preprocessing": _fill(self.spec.preprocessing, min_level_rows=least),
                "training": self._training(served_rows, recipe, validation.holds_out),
                "validation": validation,
            }
        )

    def _drop(self, section: SectionType, names: Sequence[str], reason: str) -> SectionType:
        """Reset settings that have no effect here, and say so if the user changed them."""
        defaults = {name: type(section).model_fields[name].default for name in names}
        if changed := [name for name in names if getattr(section, name) != defaults[name]]:
            message = f"Ignored {', '.join(changed)}: {reason}."
            self.warnings.append(GradfitWarning(code="unused_setting", message=message))
        return section.model_copy(update=defaults)

    def _model(self, served_rows: int, recipe: Recipe) -> ModelSpec:
        model = _fill(self.spec.model, loss="log" if self.task == "classification" else "squared")
        if (model.loss == "log") != (self.task == "classification"):
            raise conflict(f"The {model.loss} loss is not for {self.task}. Leave model.loss out.")
        if model.l1 and self.spec.training.optimizer == "lbfgs":
            raise conflict('lbfgs needs a smooth objective, and l1 is not. Use optimizer "auto".')
        if model.loss == "quantile":
            model = _fill(model, quantile=0.5)
        else:
            model = self._drop(model, ["quantile"], 'it is for loss "quantile"')
        if model.loss != "huber":
            model = self._drop(model, ["huber_delta"], 'it is for loss "huber"')
        return (
            self._linear_model(model, served_rows) if self.linear else self._network(model, recipe)
        )

    def _linear_model(self, model: ModelSpec, served_rows: int) -> ModelSpec:
        network_settings = ["members", "hidden", "activation", "dropout"]
        model = self._drop(model, network_settings, 'model.type is "linear", not "mlp"')
        if not self.automatic:
            return _fill(model, init=0.0, l2=0.0)
        # The optimum is the same from any start.
        model = model.model_copy(update={"init": None})
        if self.task == "classification":
            return _fill(model, l2=1 / served_rows)
        numeric = all(column.type == "number" for column in self.inputs)
        return _fill(model, l2=0.0 if numeric and served_rows > len(self.inputs) else "auto")

    def _network(self, model: ModelSpec, recipe: Recipe) -> ModelSpec:
        if self.members > 1 and self.spec.training.optimizer == "lbfgs":
            raise conflict("lbfgs cannot train an ensemble. Leave model.members out.")
        if model.l2 == "auto":
            raise conflict('l2 "auto" is for linear models. Give an mlp a number.')
        if model.init == "random":
            model = model.model_copy(update={"init": None})
        model = self._drop(model, ["init", "fit_intercept"], "an mlp starts random and has biases")
        model = model.model_copy(update={"members": self.members})
        return _fill(model, hidden=recipe.hidden, activation="relu", dropout=0.0, l2=0.0)

    def _training(self, rows: int, recipe: Recipe, holds_out: bool) -> TrainingSpec:
        training, validates = self.spec.training, holds_out or self.members > 1
        if training.optimizer != "sgd":
            training = self._drop(training, ["momentum"], 'it is for optimizer "sgd"')
        if training.optimizer == "lbfgs" or self.spec.is_solved:
            return self._stopping(self._without_rate(training), validates, wanted=not self.linear)
        if self.automatic:
            training = self._stopping(
                _by_recipe(training, rows, recipe, validates), validates, False
            )
        else:
            training = self._stopping(self._with_rate(training), validates, wanted=True)
        is_full = training.batch_rows(rows) == rows
        return training.model_copy(update={"batch_size": "full"}) if is_full else training

    def _without_rate(self, training: TrainingSpec) -> TrainingSpec:
        if training.batch_size == "full":
            training = training.model_copy(update={"batch_size": None})
        if self.automatic and training.early_stopping:
            training = self._drop(training, ["early_stopping"], '"auto" runs to the optimum')
        reason = f'optimizer "{training.optimizer}" finds its own steps, unlike "sgd" and "adam"'
        return _fill(self._drop(training, RATE_SETTINGS, reason), epochs=SOLVER_EPOCHS)

    def _with_rate(self, training: TrainingSpec) -> TrainingSpec:
        return _fill(
            training,
            batch_size="full" if self.linear else 256,
            epochs=1000,
            learning_rate=0.01 if training.optimizer == "sgd" or self.linear else 0.001,
            schedule="constant",
            warmup=0.0,
            momentum=0.0 if training.optimizer == "sgd" else None,
        )

    def _stopping(self, training: TrainingSpec, validates: bool, wanted: bool) -> TrainingSpec:
        """`wanted` says whether to stop early when the user gave neither epochs nor a choice."""
        stopping = training.early_stopping
        if stopping is None:
            stopping = wanted and validates and self.spec.training.epochs is None
        if stopping and not validates:
            raise conflict("Early stopping needs held-out rows. Set validation.fraction above 0.")
        resolved = EarlyStopping() if stopping is True else stopping
        return training.model_copy(update={"early_stopping": resolved})
