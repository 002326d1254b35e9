"""The `auto` family: which candidates it tries."""

from collections.abc import Sequence

from torch import Tensor

from models.data.schema import Profiles
from models.errors import conflict
from models.evaluation.scoring import Predictions
from models.families.auto.selection import select_best
from models.families.base import ModelFamily, Selection, get_family
from models.families.fitting import FitResult, FitTask
from models.families.planning import Plan
from models.network import Network
from models.predictor import Manifest
from models.spec.job import JobSpec, family_fields
from models.spec.sections import Device, TrainingSpec
from models.validation.strategy import plan_comparison


class AutoFamily(ModelFamily):
    """Validates a linear model and the default network on the same rows, and serves the better.

    It has no network of its own: the winner is fitted and stored by its own family.
    """

    title = "Auto"
    summary = "Tries both, and serves the better"
    noun = "better of two models"

    def plan(self, spec: JobSpec, columns: Profiles, rows: int) -> Plan:
        if "type" not in spec.model.model_fields_set and _implies_linear(spec):
            return get_family("linear").plan(spec.updated("model", type="linear"), columns, rows)
        if spec.training.optimizer != "auto":
            raise conflict(
                'model.type "auto" picks its own optimizers. Leave training.optimizer out.'
            )
        validation = plan_comparison(spec.validation, columns, rows)
        spec = spec.model_copy(update={"validation": validation})
        self.candidates(spec, columns, rows)  # so that a conflict is found at submission
        return Plan(spec, [])

    def candidates(self, spec: JobSpec, columns: Profiles, rows: int) -> list[JobSpec]:
        linear = spec.updated("model", type="linear")
        linear = linear.model_copy(update={"training": TrainingSpec(device=spec.training.device)})
        if spec.task == "regression" and spec.model.l2 is None:
            linear = linear.updated("model", l2="auto")
        network = spec.updated("model", type="mlp", l1=0.0, l2=None)
        return [
            get_family(candidate.model.type).plan(candidate, columns, rows).spec
            for candidate in (linear, network)
        ]

    def useful_gpus(self, spec: JobSpec, cells: int) -> Sequence[Device]:
        # The network takes most of the time, but the linear model cannot do without float64.
        return [gpu for gpu in get_family("mlp").useful_gpus(spec, cells) if gpu != "mps"]

    def select(self, manifest: Manifest, candidates: Sequence[list[Predictions]]) -> Selection:
        return select_best(manifest, candidates)

    def fit(self, task: FitTask) -> FitResult:
        raise TypeError("auto's candidates are fitted by their own families")

    def build(self, manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
        raise ValueError("a stored model has the type of the family that won, never auto")


def _implies_linear(spec: JobSpec) -> bool:
    """Whether a job that names no type sets up a linear model, or leaves nothing to choose by."""
    given = spec.model.model_dump(exclude_unset=True, exclude_none=True).keys()
    linear_settings = {"l1", "l2", "init", *family_fields("linear")}
    names_an_optimizer = "optimizer" in spec.training.model_fields_set
    return bool(given & linear_settings) or names_an_optimizer or spec.validation.fraction == 0
