"""The registries of model families, feature encoders, target transforms and losses.

An implementation is registered by one line here, or from another package by an entry point in the
registry's group. Each is named by its import path and loaded on first use, so that a job's
settings can be checked without importing torch.
"""

import pkgutil
from functools import cache, cached_property
from importlib.metadata import entry_points
from typing import Any

from pydantic import BeforeValidator, GetPydanticSchema
from pydantic_core import core_schema

from models.errors import UnsupportedFormatError, quote_names

_import = cache(pkgutil.resolve_name)


class Registry:
    """The implementations of one interface, by name."""

    def __init__(self, noun: str, group: str, built_in: dict[str, str]) -> None:
        self.noun = noun
        self.group = group
        self.built_in = built_in

    @cached_property
    def _paths(self) -> dict[str, str]:
        paths = dict(self.built_in)
        for entry_point in sorted(entry_points(group=self.group), key=lambda entry: entry.name):
            paths.setdefault(entry_point.name, entry_point.value)
        return paths

    @property
    def names(self) -> list[str]:
        """The built-in names in the order below, and then those of other packages."""
        return list(self._paths)

    def load(self, name: str) -> Any:
        """The class that is registered under `name`."""
        if name not in self._paths:
            raise UnsupportedFormatError(
                "unknown_plugin",
                f"There is no {self.noun} {quote_names([name])}, only {quote_names(self.names)}. "
                "Install the package that provides it.",
            )
        return _import(self._paths[name])

    def name_validator(self) -> GetPydanticSchema:
        """A pydantic annotation that accepts the registered names, as a `Literal` would."""
        return GetPydanticSchema(lambda *_: core_schema.literal_schema(self.names))

    def state_validator(self) -> BeforeValidator:
        """A pydantic annotation that reads stored state as the class that its `kind` names."""

        def read(state: Any) -> Any:
            if not isinstance(state, dict):
                return state
            return self.load(state["kind"]).model_validate(state)

        return BeforeValidator(read)


FAMILIES = Registry(
    "model family",
    "gradfit.families",
    {
        "linear": "models.families.linear.family:LinearFamily",
        "mlp": "models.families.mlp.family:MlpFamily",
        "auto": "models.families.auto.family:AutoFamily",
    },
)

# The fields that a family adds to a job's `model` section, under the family's name.
FAMILY_SETTINGS = Registry(
    "model family",
    "gradfit.family_settings",
    {
        "linear": "models.families.linear.settings:LinearSettings",
        "mlp": "models.families.mlp.settings:MlpSettings",
    },
)

# A column goes to the last encoder that accepts it, so another package's is asked first.
FEATURE_ENCODERS = Registry(
    "feature kind",
    "gradfit.feature_encoders",
    {
        "numeric": "models.features.numeric:NumericEncoder",
        "datetime": "models.features.datetime:DatetimeEncoder",
        "categorical": "models.features.categorical:CategoricalEncoder",
    },
)

TARGET_TRANSFORMS = Registry(
    "target transform",
    "gradfit.target_transforms",
    {
        "identity": "models.data.transforms:Identity",
        "standardize": "models.data.transforms:Standardize",
    },
)

LOSSES = Registry(
    "loss",
    "gradfit.losses",
    {
        "squared": "models.training.losses:Squared",
        "huber": "models.training.losses:Huber",
        "quantile": "models.training.losses:Quantile",
        "poisson": "models.training.losses:Poisson",
        "log": "models.training.losses:CrossEntropy",
    },
)
