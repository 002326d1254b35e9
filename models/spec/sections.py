"""The sections of a job's settings. `models.pipeline.plan` fills in what a user leaves out."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from models.plugins import FAMILIES, LOSSES

MAX_EPOCHS = 1_000_000
MAX_FOLDS = 50

Task = Literal["regression", "classification"]
Scaling = Literal["standard", "minmax", "robust", "none"]
Schedule = Literal["constant", "linear", "cosine", "exponential"]
Device = Literal["cpu", "cuda", "mps"]

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    """A group of settings, in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Section):
    """The fields of `model` that all families share. A family adds its own in a subclass."""

    type: Annotated[str, FAMILIES.name_validator()] = Field(
        default="auto",
        description="`auto` tries both kinds and serves the better. `linear` is logistic or "
        "softmax regression when classifying, and is the default for a job that sets a penalty, "
        "`init`, `fit_intercept` or an optimizer, or that holds no rows out",
    )
    loss: Annotated[str, LOSSES.name_validator()] | None = Field(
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
    init: float | Literal["random"] | None = Field(
        default=None,
        description="A linear model's starting weights under `sgd`, `adam` and `lbfgs`",
    )
    non_negative: bool | None = Field(
        default=None,
        description="Predict nothing below 0. `auto` and the default `mlp` turn it on for a target "
        "that 100 or more rows show to be never negative",
    )

    @classmethod
    def of(cls, model: "ModelSettings") -> Self:
        """A job's `model` section, typed as this family's settings."""
        assert isinstance(model, cls), f"{cls.__name__} is not registered"
        return model

    @property
    def l2_value(self) -> float:
        """`l2` as a number, which is 0 until `auto` has been resolved."""
        return self.l2 if isinstance(self.l2, float) else 0.0


class PreprocessingSpec(Section):
    """How columns are encoded."""

    scaling: Scaling = Field(default="standard", description="Applies to numeric features")
    min_level_rows: Annotated[int, Field(ge=1, le=10**9)] | None = Field(
        default=None, description="Category levels with fewer training rows share one weight"
    )
    also_as_levels: list[str] | None = Field(
        default=None, description="Number columns whose values are also the levels of a category"
    )
    outliers: Literal["keep", "ignore"] | None = Field(
        default=None, description="Whether the fit learns from cells far from all the others"
    )


class EarlyStopping(Section):
    """When a run stops for want of progress on the validation loss."""

    patience: int = Field(
        default=20, ge=1, le=MAX_EPOCHS, description="Epochs without a better validation loss"
    )
    min_delta: NonNegative = Field(default=0.0, description="The least fall that counts as better")


class TrainingSpec(Section):
    """How the weights are optimised."""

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
        """The rows in one batch, when there are `rows` to train on."""
        return min(self.batch_size, rows) if isinstance(self.batch_size, int) else rows

    def loss_multiple(self, rows: int) -> int:
        """A batch's loss as a multiple of its mean loss: 1, unless the losses are summed."""
        return self.batch_rows(rows) if self.reduction == "sum" else 1


class ValidationSpec(Section):
    """Which rows are held out. Give at most one of `fraction`, `folds` and `dataset_id`."""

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
    adaptive: bool | None = Field(
        default=None,
        description="Keep repeated rows together, and also try later rows and new entities. It is "
        "on unless the job says which rows to hold out",
    )

    @model_validator(mode="after")
    def _check_one_strategy(self) -> Self:
        strategies = (self.fraction, self.folds, self.dataset_id)
        given = [strategy for strategy in strategies if strategy is not None]
        if len(given) > 1:
            raise ValueError("give only one of fraction, folds and dataset_id")
        if self.group is not None and self.time is not None:
            raise ValueError("give group or time, not both")
        return self

    @property
    def is_unspecified(self) -> bool:
        """Whether the choice of held-out rows is left to gradfit."""
        return (self.fraction, self.folds, self.dataset_id) == (None, None, None)

    def with_default_adaptive(self) -> Self:
        """The section with `adaptive` filled in. A group, time or dataset turns it off."""
        has_own_structure = (self.group, self.time, self.dataset_id) != (None, None, None)
        adaptive = self.is_unspecified if self.adaptive is None else self.adaptive
        return self.model_copy(update={"adaptive": adaptive and not has_own_structure})

    @property
    def holds_out(self) -> bool:
        """Whether some rows are set aside for validation alone."""
        return bool(self.fraction or self.folds or self.dataset_id)
