"""The `ModelFamily` interface. Code outside a family's folder reaches it only through this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Protocol

import pyarrow as pa
from torch import Tensor

from models.data.arrays import FloatArray
from models.data.schema import Profiles
from models.data.transforms import Identity, TargetTransform
from models.errors import InvalidInputError
from models.evaluation.estimate import Estimate
from models.families.fitting import FitResult, FitTask
from models.families.planning import EarlierModel, Plan, Planner
from models.features.base import EncodingOptions
from models.network import Network
from models.plugins import FAMILIES
from models.predictor import Manifest, Predictor
from models.spec.job import JobSpec
from models.spec.search import DefaultSearch
from models.spec.sections import Device


class Selection(NamedTuple):
    """The outcome of comparing a job's candidates."""

    winner: int
    """The index of the candidate to serve."""
    estimate: Estimate
    """The held-out predictions from which the job's metrics are computed."""


class LossLandscape(Protocol):
    """A model's training loss, as some of its weights are moved."""

    names: list[str]
    """A name for each weight."""

    def index_of(self, feature: str) -> int:
        """The index of a weight in `names`, or an error that lists them."""

    def along(self, index: int, changes: Tensor) -> Tensor:
        """The losses as one weight changes, in its column's own units."""

    def around(self, weights: list[float], grids: dict[int, Tensor]) -> Tensor:
        """The losses on a grid of two weights, on the scaled features, with the rest as given."""


class ModelFamily(ABC):
    """A kind of model, which a job names in `model.type`. It is registered in `models.plugins`.

    A family must define `fit` and `build`. Every other method has a default. Instances hold no
    state: what they need is in their arguments.
    """

    title: ClassVar[str] = ""
    """Its name in the dashboard's form."""
    summary: ClassVar[str] = ""
    """A few words on why to choose it."""
    noun: ClassVar[str] = "model"
    """What to call such a model in a sentence."""
    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Those of its settings that shape the weights, and so cannot change in a warm start."""

    # Planning, which happens as a job is submitted and sees only the table's profile.

    def plan(self, spec: JobSpec, columns: Profiles, rows: int) -> Plan:
        """Check a job whose task and features are chosen, and fill in all its other defaults."""
        planner = Planner(spec, columns, rows)
        planner.plan_shared_settings()
        self.fill_defaults(planner)
        return Plan(planner.spec, planner.warnings)

    def fill_defaults(self, planner: Planner) -> None:
        """Fill in the validation, the training settings and the family's own."""
        planner.plan_validation(refits_cheaply=True)

    def candidates(self, spec: JobSpec, columns: Profiles, rows: int) -> list[JobSpec]:
        """The planned jobs to validate. A family that is made of others names theirs."""
        return [spec]

    def useful_gpus(self, spec: JobSpec, cells: int) -> Sequence[Device]:
        """The kinds of GPU that beat the CPU on a table of this many cells, the best first."""
        return ()

    def default_search(self, spec: JobSpec, rows: int) -> DefaultSearch:
        """What a search tries around a planned job, if the user gives no space."""
        return DefaultSearch({})

    def runs_to_optimum(self, spec: JobSpec) -> bool:
        """Whether a fit ends at the same weights from any start, and so forgets a warm start."""
        return False

    def warm_start_settings(self, model: EarlierModel, dataset_id: str) -> dict[str, Any]:
        """The `model` settings that change when a job on this dataset continues from `model`."""
        return {}

    def has_inner_folds(self, spec: JobSpec) -> bool:
        """Whether a fit holds out folds of its training rows, and stops early by those.

        If the job leaves the validation unspecified, that one fit also validates the model.
        """
        return False

    def validates_itself(self, spec: JobSpec) -> bool:
        """Whether the job's metrics come from `FitResult.out_of_fold`."""
        return self.has_inner_folds(spec) and spec.validation.is_unspecified

    # Training, which happens in a worker.

    def encoding_options(self, spec: JobSpec) -> EncodingOptions:
        """How the features should be encoded."""
        return EncodingOptions(spec)

    def target_transform(self, spec: JobSpec, y: FloatArray) -> TargetTransform:
        """The transform to learn the target in, fitted on its training values `y`."""
        return Identity()

    @abstractmethod
    def fit(self, task: FitTask) -> FitResult:
        """Train one network."""

    def select(self, manifest: Manifest, candidates: Sequence[Estimate]) -> Selection:
        """Choose among the `candidates`, given the held-out predictions of each."""
        (only,) = candidates
        return Selection(0, only)

    # Serving.

    @abstractmethod
    def build(self, manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
        """An untrained network of a stored model's shape, into which `tensors` will be loaded."""

    def loss_landscape(self, predictor: Predictor, table: pa.Table) -> LossLandscape:
        """The landscape of a model on the table that it was trained on."""
        raise no_landscape()


def no_landscape() -> InvalidInputError:
    """The error for a model whose loss cannot be drawn over its weights."""
    detail = "This model has no loss landscape. A linear regression or binary classifier has one."
    return InvalidInputError("not_linear", detail)


@cache
def get_family(name: str) -> ModelFamily:
    """The family that `model.type` names."""
    family: ModelFamily = FAMILIES.load(name)()
    return family
