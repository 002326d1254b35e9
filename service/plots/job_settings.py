"""The settings in which several jobs differ, and legend labels made from them."""

from collections.abc import Mapping, Sequence
from typing import Any

# The values of these, such as `mlp` and `adam`, need no name beside them.
SELF_EXPLANATORY_SETTINGS = ("model.type", "training.optimizer")
# These are listed first, because most other settings follow from them.
MAIN_SETTINGS = (*SELF_EXPLANATORY_SETTINGS, "training.learning_rate", "training.batch_size")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that have a value, by their dotted names."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        elif value is not None:
            flat[prefix + name] = value
    return flat


def differences(configs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each setting on which the jobs disagree, with every job's value."""
    flat_configs = [flatten(config) for config in configs]
    names = [*MAIN_SETTINGS, *(name for config in flat_configs for name in config)]
    differing = {}
    for name in names:
        values = [config.get(name) for config in flat_configs]
        if any(value != values[0] for value in values):
            differing[name] = values
    return differing


def legend_labels(names: Sequence[str], configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each job's number and name and, where names repeat, the settings that set it apart."""
    labels: list[tuple[str, ...]] = [(name,) for name in names]
    for setting, values in differences(configs).items():
        longer = [
            (*label, _describe(setting, value)) for label, value in zip(labels, values, strict=True)
        ]
        tells_more_jobs_apart = len(set(longer)) > len(set(labels))
        if tells_more_jobs_apart:
            labels = longer
    texts = [", ".join(part for part in label if part) for label in labels]
    return [f"{number}. {text}" for number, text in enumerate(texts, 1)]


def _describe(setting: str, value: object) -> str:
    if value is None:
        return ""
    if setting in SELF_EXPLANATORY_SETTINGS:
        return str(value)
    name = setting.rpartition(".")[2].replace("_", " ")
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
