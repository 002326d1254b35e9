"""The `mlp` family: its defaults, and its place in a job."""

import math
from collections.abc import Sequence

from torch import Tensor

from models.data.arrays import FloatArray
from models.data.transforms import Identity, Standardize, TargetTransform
from models.errors import conflict
from models.families import descent
from models.families.base import ModelFamily
from models.families.fitting import FitResult, FitTask
from models.families.mlp.embeddings import PiecewiseLinearBasis
from models.families.mlp.fit import build_ensemble, build_plain, fit_ensemble, fit_plain
from models.families.mlp.recipes import DEFAULT_MEMBERS, Recipe, ensemble_recipe, plain_recipe
from models.families.mlp.settings import MlpSettings
from models.families.planning import Planner
from models.network import Network
from models.plugins import LOSSES
from models.predictor import Manifest
from models.spec.job import JobSpec
from models.spec.search import Choices, DefaultSearch, Parameters, Range, Space
from models.spec.sections import Device, EarlyStopping
from models.validation.splitters import too_few

DEFAULT_BATCH_SIZE = 256
DEFAULT_ADAM_RATE = 0.001
# Below this many cells, moving data and launching kernels cost more than a GPU saves.
MIN_CELLS_FOR_GPU = 10_000


class MlpFamily(ModelFamily):
    """A bagged ensemble of perceptrons, or one plain network if the user spells out its shape."""

    title = "Neural network"
    summary = "Finds curves and interactions"
    noun = "neural network"
    fixed_settings = ("members", "hidden", "activation")

    def fill_defaults(self, planner: Planner) -> None:
        members = _plan_members(planner)
        recipe = (ensemble_recipe if members > 1 else plain_recipe)(planner.served_rows)
        descent.check_optimizer(planner)
        planner.default("preprocessing", outliers="ignore" if members > 1 else "keep")
        if members > 1:
            planner.plan_non_negative()
        if planner.spec.model.l2 == "auto":
            raise conflict('l2 "auto" is for linear models. Give an mlp a number.')
        if planner.spec.model.init == "random":
            planner.set("model", init=None)
        planner.ignore("model", ["init"], "an mlp starts from random weights")
        planner.default("model", hidden=recipe.hidden, activation="relu", dropout=0.0, l2=0.0)

        can_validate = planner.spec.validation.holds_out or members > 1
        match planner.spec.training.optimizer:
            case "auto":
                _plan_by_recipe(planner, recipe, can_validate)
            case "lbfgs" if members > 1:
                raise conflict("lbfgs cannot train an ensemble. Leave model.members out.")
            case "lbfgs":
                descent.plan_without_rate(planner)
            case "sgd" | "adam":
                descent.plan_with_rate(planner, DEFAULT_BATCH_SIZE, DEFAULT_ADAM_RATE)
        descent.plan_early_stopping(planner, can_validate=can_validate, by_default=True)

    def useful_gpus(self, spec: JobSpec, cells: int) -> Sequence[Device]:
        return ["cuda", "mps"] if cells >= MIN_CELLS_FOR_GPU else []

    def default_search(self, spec: JobSpec, rows: int) -> DefaultSearch:
        hidden = MlpSettings.of(spec.model).hidden or [1]
        width, depth, epochs = hidden[0], len(hidden), spec.training.epochs or 1
        shapes = [(width, depth), (2 * width, depth), (3 * width, depth)]
        shapes.append((2 * width, max(1, depth - 1)))
        space: Space = {
            "model.hidden": Choices(choices=[[units] * layers for units, layers in shapes]),
            "model.activation": Choices(choices=["relu", "gelu"]),
        }
        follows_recipe = spec.training.optimizer == "auto"
        if follows_recipe:
            space["training.epochs"] = Range(low=math.ceil(epochs / 2), high=6 * epochs, log=True)
        space |= descent.rate_space(spec, factor=3 if follows_recipe else 30)
        # The defaults are made for speed, so more training and more width most often beat them.
        longer: Parameters = {"training.epochs": 3 * epochs}
        wider: Parameters = {"model.hidden": [2 * units for units in hidden]}
        # Unless `members` is fixed, a trial that names its layers would be one plain network.
        fixed = ["model.type", "model.members", "model.l1", "model.l2"]
        return DefaultSearch(space, [longer, wider, longer | wider], fixed)

    def has_inner_folds(self, spec: JobSpec) -> bool:
        return _is_ensemble(spec)

    def target_transform(self, spec: JobSpec, y: FloatArray) -> TargetTransform:
        """A network learns a standardised target far better, if its loss allows one."""
        can_be_scaled = LOSSES.load(str(spec.model.loss)).degree > 0
        if can_be_scaled and spec.preprocessing.scaling != "none":
            return Standardize.fit(y)
        return Identity()

    def fit(self, task: FitTask) -> FitResult:
        return fit_ensemble(task) if _is_ensemble(task.manifest.spec) else fit_plain(task)

    def build(self, manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
        if not _is_ensemble(manifest.spec):
            return build_plain(manifest)
        basis = PiecewiseLinearBasis(tensors["basis.columns"], tensors["basis.table"])
        return build_ensemble(manifest, basis)


def _is_ensemble(spec: JobSpec) -> bool:
    return MlpSettings.of(spec.model).is_ensemble


def _plan_members(planner: Planner) -> int:
    """Plan the number of members and the validation, each of which depends on the other."""
    model = MlpSettings.of(planner.spec.model)
    is_spelt_out = any(
        value is not None for value in (model.hidden, model.activation, model.dropout)
    )
    follows_recipe = planner.spec.training.optimizer == "auto" and not is_spelt_out
    members = model.members or (DEFAULT_MEMBERS if follows_recipe else 1)
    planner.plan_validation(inner_folds=members)
    # Each member needs a row to hold out, and a warm start cannot do with fewer members.
    if planner.spec.warm_start and planner.training_rows < members:
        raise too_few("training rows, one for each member", planner.training_rows, members)
    members = min(members, planner.training_rows)
    planner.set("model", members=members)
    return members


def _plan_by_recipe(planner: Planner, recipe: Recipe, can_validate: bool) -> None:
    rows = planner.served_rows
    # Batches of even size, since a small last one would make a noisy step.
    batches = max(1, rows // recipe.batch_size)
    planner.default("training", batch_size=math.ceil(rows / batches))
    steps_per_epoch = math.ceil(rows / planner.spec.training.batch_rows(rows))
    epochs = planner.spec.training.epochs or math.ceil(recipe.steps / steps_per_epoch)
    planner.default(
        "training",
        epochs=epochs,
        learning_rate=recipe.learning_rate,
        schedule="linear",
        warmup=recipe.warmup,
        # The rate falls to 0 over the run, so the run is seen through and its best epoch kept.
        early_stopping=EarlyStopping(patience=epochs) if can_validate else False,
    )
    descent.name_full_batch(planner)
