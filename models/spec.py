"""What a user may ask of a training run. `models.plan` fills in what is left out."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_EPOCHS = 1_000_000
MAX_MEMBERS = 64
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


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSpec(Section):
    type: Literal["linear", "mlp"] = Field(
        default="linear", description="`linear` is logistic or softmax regression when classifying"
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
    device: Literal["auto"] | Device = "auto"

    def batch_rows(self, rows: int) -> int:
        return min(self.batch_size, rows) if isinstance(self.batch_size, int) else rows

    def loss_multiple(self, rows: int) -> int:
        """A batch's loss as a multiple of its mean."""
        return self.batch_rows(rows) if self.reduction == "sum" else 1


class ValidationSpec(Section):
    fraction: float = Field(
        default=0.2, ge=0, lt=1, description="The share of rows that is held out"
    )
    refit: bool = Field(
        default=False, description="Let the served weights learn from the held-out rows too"
    )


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
    validation: ValidationSpec | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def refits(self) -> bool:
        return self.validation is not None and self.validation.refit
