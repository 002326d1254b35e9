"""What tells several jobs apart."""

from collections.abc import Mapping, Sequence
from typing import Any

# Most other settings follow from these, so these say most in a short label.
TELLING = ("model.type", "training.optimizer", "training.learning_rate", "training.batch_size")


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
    flats = [flatten(config) for config in configs]
    names = dict.fromkeys([*TELLING, *(name for flat in flats for name in flat)])
    values = {name: [flat.get(name) for flat in flats] for name in names}
    return {name: row for name, row in values.items() if any(value != row[0] for value in row)}


def labels(names: Sequence[str], configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each job's number and name and, where names repeat, the settings that set it apart."""
    parts = [[name] for name in names]
    for setting, values in differences(configs).items():
        finer = [[*own, _phrase(setting, value)] for own, value in zip(parts, values, strict=True)]
        if len(set(map(tuple, finer))) > len(set(map(tuple, parts))):
            parts = finer
    return [f"{number}. {', '.join(filter(None, own))}" for number, own in enumerate(parts, 1)]


def _phrase(setting: str, value: object) -> str:
    if value is None or setting in TELLING[:2]:
        return str(value or "")
    name = setting.rpartition(".")[2].replace("_", " ")
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
