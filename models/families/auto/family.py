"""The `auto` family: which candidates it tries."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from models.data.schema import Profiles
from models.errors import conflict
from models.evaluation.estimate import Estimate
from models.families.auto.selection import select_best
from models.families.base import ModelFamily, Selection, get_family
from models.families.fitting import FitResult, FitTask
from models.families.planning import Plan, Planner
from models.network import Network
from models.predictor import Manifest
from models.spec.job import JobSpec, family_fields
from models.spec.sections import Device, TrainingSpec
from models.validation.strategy import MIN_ROWS_TO_VALIDATE, plan_comparison

MIN_ROWS_TO_CHOOSE = MIN_ROWS_TO_VALIDATE
# With fewer rows than this for each column, least squares overfits without a penalty.
MIN_ROWS_PER_COLUMN = 20
# Whole numbers may be categories if they have this many values, with this many rows for each.
MIN_LEVELS = 3
MIN_ROWS_PER_LEVEL = 5
# Beyond these limits, a linear model of those levels would take as long to try as the network.
MAX_LEVEL_COLUMNS = 8
MAX_WEIGHTS_WITH_LEVELS = 600


class AutoFamily(ModelFamily):
    """Validates linear models and the default network on the same rows, and serves the best.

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
        plan_comparison(spec.validation, columns, rows)  # raises if no rows are held out
        spec = spec.updated("preprocessing", outliers=spec.preprocessing.outliers or "ignore")
        if rows < MIN_ROWS_TO_CHOOSE:
            return get_family("linear").plan(_linear(spec, columns, rows), columns, rows)
        spec = spec.model_copy(update={"validation": spec.validation.with_default_adaptive()})
        self.candidates(spec, columns, rows)  # so that a conflict is found at submission
        return Plan(spec, [])

    def candidates(self, spec: JobSpec, columns: Profiles, rows: int) -> list[JobSpec]:
        """The simplest first. The network is fitted once if its own folds can validate it."""
        comparison = {"validation": plan_comparison(spec.validation, columns, rows)}
        network = spec.updated("model", type="mlp", l1=0.0, l2=None)
        if not get_family("mlp").validates_itself(_planned(network, columns, rows)):
            network = network.model_copy(update=comparison)
        linear = _linear(spec, columns, rows).model_copy(update=comparison)
        candidates = [linear, network]
        if names := _possible_categories(spec, columns, rows):
            candidates.insert(1, linear.updated("preprocessing", also_as_levels=names))
        return [_planned(candidate, columns, rows) for candidate in candidates]

    def useful_gpus(self, spec: JobSpec, cells: int) -> Sequence[Device]:
        # The network takes most of the time, but the linear model cannot do without float64.
        return [gpu for gpu in get_family("mlp").useful_gpus(spec, cells) if gpu != "mps"]

    def select(self, manifest: Manifest, candidates: Sequence[Estimate]) -> Selection:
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


def _linear(spec: JobSpec, columns: Profiles, rows: int) -> JobSpec:
    """The linear candidate, which takes none of the job's training settings but the device."""
    linear = spec.model_copy(update={"training": TrainingSpec(device=spec.training.device)})
    planner = Planner(linear.updated("model", type="linear"), columns, rows)
    is_wide = MIN_ROWS_TO_CHOOSE <= rows < MIN_ROWS_PER_COLUMN * len(planner.inputs)
    if is_wide and spec.task == "regression":
        planner.default("model", l2="auto")
    planner.plan_non_negative()
    return planner.spec


def _possible_categories(spec: JobSpec, columns: Profiles, rows: int) -> list[str]:
    """The number columns whose values might name things, such as stores, and not measure them."""
    if spec.preprocessing.also_as_levels is not None:
        return []
    inputs = [columns[name] for name in spec.features or ()]
    counts = {
        column.name: column.distinct
        for column in inputs
        if column.type == "number" and column.whole and column.distinct
    }
    classes = columns[spec.target].distinct if spec.task == "classification" else None
    outputs = classes if classes and classes > 2 else 1
    room = MAX_WEIGHTS_WITH_LEVELS // outputs - len(inputs)
    names = []
    # The network can tell a few values apart by itself, so columns with many come first.
    for name, count in Counter(counts).most_common():
        if MIN_LEVELS <= count <= min(room, rows // MIN_ROWS_PER_LEVEL):
            names.append(name)
            room -= count
    return names[:MAX_LEVEL_COLUMNS]


def _planned(spec: JobSpec, columns: Profiles, rows: int) -> JobSpec:
    return get_family(spec.model.type).plan(spec, columns, rows).spec
