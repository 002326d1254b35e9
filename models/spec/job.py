"""A whole job's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, GetPydanticSchema, create_model
from pydantic.fields import FieldInfo

from models.plugins import FAMILY_SETTINGS
from models.spec.sections import (
    ModelSettings,
    Positive,
    PreprocessingSpec,
    Section,
    Task,
    TrainingSpec,
    ValidationSpec,
)

SectionName = Literal["model", "preprocessing", "training", "validation"]


def family_fields(family: str) -> dict[str, FieldInfo]:
    """The fields that a family adds to the `model` section."""
    if family not in FAMILY_SETTINGS.names:
        return {}
    fields = FAMILY_SETTINGS.load(family).model_fields
    return {name: field for name, field in fields.items() if name not in ModelSettings.model_fields}


def _combine_model_settings() -> type[ModelSettings]:
    """The `model` section as users write it: the shared fields, and those of every family."""
    optional_fields: dict[str, Any] = {}
    for family in FAMILY_SETTINGS.names:
        if family not in FAMILY_SETTINGS.built_in:
            # Stored only where they are used, so that other models still open once the package
            # that added them has been removed.
            for name, field in family_fields(family).items():
                omit_default = Field(exclude_if=lambda value, field=field: value == field.default)  # type: ignore[misc]
                optional_fields[name] = Annotated[field.annotation, field, omit_default]
    return create_model(
        "ModelSpec",
        __base__=tuple(FAMILY_SETTINGS.load(name) for name in reversed(FAMILY_SETTINGS.names)),
        __doc__="The kind of model, its loss and its shape.",
        __module__=__name__,
        **optional_fields,
    )


ModelSpec = _combine_model_settings()

_AS_MODEL_SPEC = GetPydanticSchema(lambda _, handler: handler.generate_schema(ModelSpec))
_NULL_AS_DEFAULT = BeforeValidator(lambda section: {} if section is None else section)


class JobSpec(Section):
    """What to learn from a table, and how."""

    target: str = Field(description="The column to predict")
    features: list[str] | None = Field(
        default=None,
        min_length=1,
        description="The columns to predict from; all useful ones if left out",
    )
    exclude: list[str] = Field(default=[])
    task: Literal["auto"] | Task = "auto"
    sample_weight: str | None = Field(
        default=None, description="A number column that weights the rows"
    )
    class_weight: Literal["balanced"] | dict[str, Positive] | None = None
    positive_class: bool | int | float | str | None = Field(
        default=None,
        description="Of two classes, the one that precision, recall, F1, thresholds and "
        "explanations refer to. If left out: true, yes or 1, or else the rarer class",
    )
    model: Annotated[ModelSettings, _AS_MODEL_SPEC] = ModelSpec()
    preprocessing: PreprocessingSpec = PreprocessingSpec()
    training: TrainingSpec = TrainingSpec()
    validation: Annotated[ValidationSpec, _NULL_AS_DEFAULT] = ValidationSpec()
    warm_start: str | None = Field(
        default=None, description="A model whose weights and settings the job continues from"
    )
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def refits(self) -> bool:
        """Whether the served weights learn from the held-out rows too."""
        return bool(self.validation.refit)

    @property
    def columns_read(self) -> set[str]:
        """Every column that the job uses, in any role."""
        roles = (self.target, self.sample_weight, self.validation.group, self.validation.time)
        return {name for name in (*roles, *(self.features or ())) if name is not None}

    def updated(self, section: SectionName, **settings: object) -> Self:
        """A copy with other values for some settings of one section."""
        changed = getattr(self, section).model_copy(update=settings)
        return self.model_copy(update={section: changed})
