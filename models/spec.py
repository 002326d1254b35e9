"""What a user may ask of a training run. `models.plan` fills in what is left out."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_EPOCHS = 1_000_000
MAX_MEMBERS = 64
MAX_FOLDS = 50
MAX_LAYERS = 16
MAX_LAYER_WIDTH = 4096

Task = Literal["regression", "classification"]
LossName = Literal["squared", "huber", "quantile", "poisson", "log"]
Activation = Literal["relu", "gelu", "silu", "tanh", "sigmoid", "identity"]
Scaling = Literal["standard", "minmax", "robust", "none"]
Schedule = Literal["constant", "linear", "cosine", "exponential"]
Device = Literal["cpu", "cuda", "mps"]

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
_NullAsDefault = BeforeValidator(lambda section: {} if section is None else section)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSpec(Section):
    type: Literal["linear", "mlp", "auto"] = Field(
        default="linear",
        description="`linear` is logistic or softmax regression when classifying. `auto` tries "
        "both kinds and serves the better",
    )
    loss: LossName | None = Field(
        default=None,
        description="`squared` for regression and `log` for classification if left out",
    )
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The quantile that the `quantile` loss predicts; the median if left out",
    )
    huber_delta: Positive | None = Field(
        default=None, description="Where the `huber` loss turns linear, in the target's units"
    )
    l1: NonNegative = Field(
        default=0.0, description="Adds l1·‖w‖₁, which sets weak weights to exactly 0"
    )
    l2: NonNegative | Literal["auto"] | None = Field(
        default=None, description="Adds l2/2·‖w‖². `auto` picks it by cross-validation"
    )
    fit_intercept: bool = Field(default=True, description="Linear models only")
    init: float | Literal["random"] | None = Field(
        default=None,
        description="A linear model's starting weights under `sgd`, `adam` and `lbfgs`",
    )
    members: Annotated[int, Field(ge=1, le=MAX_MEMBERS)] | None = Field(
        default=None,
        description="1 is a plain network. More make the tuned ensemble, which is the default for "
        "an `mlp` with nothing spelt out",
    )
    hidden: list[Annotated[int, Field(ge=1, le=MAX_LAYER_WIDTH)]] | None = Field(
        default=None, min_length=1, max_length=MAX_LAYERS, description="Widths of the hidden layers"
    )
    activation: Activation | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None

    @property
    def is_ensemble(self) -> bool:
        return (self.members or 1) > 1

    @property
    def ridge(self) -> float:
        """`l2` as a number: 0 until `auto` has been settled."""
        return self.l2 if isinstance(self.l2, float) else 0.0


class PreprocessingSpec(Section):
    scaling: Scaling = Field(default="standard", description="Applies to numeric features")
    min_level_rows: Annotated[int, Field(ge=1, le=10**9)] | None = Field(
        default=None, description="Category levels with fewer training rows share one weight"
    )


class EarlyStopping(Section):
    patience: int = Field(
        default=20, ge=1, le=MAX_EPOCHS, description="Epochs without a better validation loss"
    )
    min_delta: NonNegative = Field(default=0.0, description="The least fall that counts as better")


class TrainingSpec(Section):
    optimizer: Literal["auto", "sgd", "adam", "lbfgs"] = Field(
        default="auto", description="`auto` needs no learning rate"
    )
    epochs: Annotated[int, Field(ge=1, le=MAX_EPOCHS)] | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1e30)] | None = None
    schedule: Schedule | None = Field(default=None, description="How the learning rate falls")
    warmup: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        default=None, description="The share of the run over which the learning rate rises from 0"
    )
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        default=None, description="For `sgd`"
    )
    batch_size: Annotated[int, Field(ge=1, le=10**9)] | Literal["full"] | None = None
    shuffle: bool = True
    reduction: Literal["mean", "sum"] = Field(
        default="mean", description="Over the rows of a batch"
    )
    normalize_gradient: bool = Field(
        default=False, description="Divide the gradient by its L2 norm"
    )
    clip_gradient: Positive | None = Field(default=None, description="The largest gradient norm")
    early_stopping: EarlyStopping | bool | None = Field(
        default=None, description="Stop when the validation loss stalls, and restore the best epoch"
    )
    time_budget: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        default=None, description="Seconds into which runs with a learning rate are shortened"
    )
    device: Literal["auto"] | Device = "auto"

    def batch_rows(self, rows: int) -> int:
        return min(self.batch_size, rows) if isinstance(self.batch_size, int) else rows

    def loss_multiple(self, rows: int) -> int:
        """A batch's loss as a multiple of its mean."""
        return self.batch_rows(rows) if self.reduction == "sum" else 1


class ValidationSpec(Section):
    """Give at most one of `fraction`, `folds` and `dataset_id`."""

    fraction: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        default=None, description="The share of rows that is held out"
    )
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = Field(
        default=None, description="Cross-validate in this many folds"
    )
    dataset_id: str | None = Field(default=None, description="Validate on this dataset's rows")
    group: str | None = Field(
        default=None, description="Rows with the same value in this column stay together"
    )
    time: str | None = Field(
        default=None, description="Held-out rows come later in this column than training rows"
    )
    refit: bool | None = Field(
        default=None, description="Let the served weights learn from the held-out rows too"
    )
    reserve: float = Field(
        default=0.0, ge=0, lt=1, description="The share of rows that the job does not touch at all"
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.fraction, self.folds, self.dataset_id].count(None) < 2:
            raise ValueError("give only one of fraction, folds and dataset_id")
        if self.group is not None and self.time is not None:
            raise ValueError("give group or time, not both")
        return self

    @property
    def is_open(self) -> bool:
        """It does not say which rows to hold out."""
        return (self.fraction, self.folds, self.dataset_id) == (None, None, None)

    @property
    def holds_out(self) -> bool:
        return bool(self.fraction or self.folds or self.dataset_id)


class JobSpec(Section):
    target: str = Field(description="The column to predict")
    features: list[str] | None = Field(
        default=None,
        min_length=1,
        description="The columns to predict from; all useful ones if left out",
    )
    exclude: list[str] = []
    task: Literal["auto"] | Task = "auto"
    sample_weight: str | None = Field(
        default=None, description="A number column that weights the rows"
    )
    class_weight: Literal["balanced"] | dict[str, Positive] | None = None
    model: ModelSpec = ModelSpec()
    preprocessing: PreprocessingSpec = PreprocessingSpec()
    training: TrainingSpec = TrainingSpec()
    validation: Annotated[ValidationSpec, _NullAsDefault] = ValidationSpec()
    warm_start: str | None = Field(
        default=None, description="A model whose weights and settings the job continues from"
    )
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def is_solved(self) -> bool:
        """It runs to its optimum, which is the same from any start."""
        return self.model.type == "linear" and self.training.optimizer == "auto"

    @property
    def refits(self) -> bool:
        return bool(self.validation.refit)

    @property
    def validates_by_members(self) -> bool:
        """Each member of an ensemble scores the fold that it held out, so one fit does all."""
        return self.model.is_ensemble and self.validation.is_open

    @property
    def columns_read(self) -> set[str]:
        roles = (self.target, self.sample_weight, self.validation.group, self.validation.time)
        return {name for name in (*roles, *(self.features or ())) if name is not None}

    def with_training(self, **settings: object) -> Self:
        return self.model_copy(update={"training": self.training.model_copy(update=settings)})
