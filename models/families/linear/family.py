"""The linear family: its defaults, and its place in a job."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from torch import Tensor

from models.families import descent
from models.families.base import LossLandscape, ModelFamily
from models.families.fitting import FitResult, FitTask
from models.families.linear.fit import build_network, fit_linear, uses_newton
from models.families.linear.landscape import LinearLandscape
from models.families.linear.network import RowSummary
from models.families.linear.settings import LinearSettings
from models.families.planning import EarlierModel, Planner
from models.features.base import EncodingOptions
from models.network import Network
from models.predictor import Manifest, Predictor
from models.spec.job import JobSpec
from models.spec.search import Choices, DefaultSearch, Range, Space
from models.spec.sections import Device

DEFAULT_ADAM_RATE = 0.01
# Below this many cells, moving data and launching kernels cost more than a GPU saves.
MIN_CELLS_FOR_GPU = 1_000_000


class LinearFamily(ModelFamily):
    """Linear, logistic, softmax and other generalised linear regressions."""

    title = "Linear"
    summary = "Quickest, with weights that you can read"
    noun = "linear model"
    fixed_settings = ("fit_intercept",)

    def fill_defaults(self, planner: Planner) -> None:
        optimizer = planner.spec.training.optimizer
        planner.plan_validation(refits_cheaply=optimizer == "auto")
        planner.default("preprocessing", outliers="keep")
        if planner.spec.warm_start is None:
            planner.ignore("model", ["prior_rows", "prior_has_dataset"], "there is no warm_start")
        descent.check_optimizer(planner)
        if optimizer == "auto":
            planner.set("model", init=None)  # the optimum is the same from any start
            planner.default("model", l2=_default_l2(planner))
            if planner.spec.training.early_stopping:
                planner.ignore("training", ["early_stopping"], '"auto" runs to the optimum')
        else:
            planner.default("model", init=0.0, l2=0.0)

        has_rate = optimizer in ("sgd", "adam")
        if has_rate:
            descent.plan_with_rate(planner, batch_size="full", adam_rate=DEFAULT_ADAM_RATE)
        else:
            descent.plan_without_rate(planner)
        can_validate = planner.spec.validation.holds_out
        descent.plan_early_stopping(planner, can_validate=can_validate, by_default=has_rate)

    def useful_gpus(self, spec: JobSpec, cells: int) -> Sequence[Device]:
        # Never MPS: it lacks float64, without which the optimum loses its last digits.
        return ["cuda"] if cells >= MIN_CELLS_FOR_GPU else []

    def default_search(self, spec: JobSpec, rows: int) -> DefaultSearch:
        space: Space = {
            "model.l2": Range(low=0.01 / rows, high=10, log=True),
            "preprocessing.scaling": Choices(choices=["standard", "robust", "minmax"]),
        }
        return DefaultSearch(space | descent.rate_space(spec, factor=30))

    def runs_to_optimum(self, spec: JobSpec) -> bool:
        return uses_newton(spec) and not LinearSettings.of(spec.model).prior_rows

    def warm_start_settings(self, model: EarlierModel, dataset_id: str) -> dict[str, Any]:
        """How many earlier rows count, and whether they include this dataset's."""
        settings = LinearSettings.of(model.spec.model)
        if not settings.prior_rows:
            # It knows its own dataset alone, and a job on that one has all of those rows at hand.
            rows = 0 if model.datasets[0] == dataset_id else model.rows
            return {"prior_rows": rows, "prior_has_dataset": False}
        rows = settings.prior_rows + (0 if settings.prior_has_dataset else model.rows)
        return {"prior_rows": rows, "prior_has_dataset": dataset_id in model.datasets}

    def encoding_options(self, spec: JobSpec) -> EncodingOptions:
        # Centred features would give a model without an intercept one after all.
        centre = LinearSettings.of(spec.model).fit_intercept
        return super().encoding_options(spec)._replace(centre=centre)

    def fit(self, task: FitTask) -> FitResult:
        return fit_linear(task)

    def build(self, manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
        network = build_network(manifest)
        if "summary.rows" in tensors:
            network.summary = RowSummary(*network.theta.shape)
        return network

    def loss_landscape(self, predictor: Predictor, table: pa.Table) -> LossLandscape:
        return LinearLandscape(predictor, table)


def _default_l2(planner: Planner) -> float | str:
    if planner.spec.task == "classification":
        return 1 / planner.served_rows  # scikit-learn's C=1
    # Plain least squares is what users expect, but it overfits rare levels and wide tables.
    is_numeric = all(column.type == "number" for column in planner.inputs)
    has_levels = not is_numeric or planner.spec.preprocessing.also_as_levels
    indicators = sum(column.missing > 0 for column in planner.inputs)
    is_wide = planner.served_rows <= len(planner.inputs) + indicators
    return "auto" if has_levels or is_wide else 0.0
