"""Upgrades of stored models from each released format to the next. They happen in memory."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from models.errors import UnsupportedFormatError

FORMAT_VERSION = 2

Fields = dict[str, Any]
Tensors = dict[str, Tensor]


def upgrade(manifest: Fields, tensors: Tensors) -> tuple[Fields, Tensors]:
    """A stored model's manifest and weights, as the current format has them."""
    stored_version = manifest["format_version"]
    if stored_version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            "newer_format",
            f"The model is stored in format {stored_version}, and this gradfit reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gradfit.",
        )
    for version in range(stored_version, FORMAT_VERSION):
        manifest, tensors = _UPGRADES[version](manifest, tensors)
    return manifest, tensors


def _from_format_1(manifest: Fields, tensors: Tensors) -> tuple[Fields, Tensors]:
    """Format 1 has one encoder for all kinds of column, and a shift and scale for the target."""
    target = dict(manifest["target"])
    mean, std = target.pop("shift"), target.pop("scale")
    if (mean, std) != (0, 1):
        target["transform"] = {"kind": "standardize", "mean": mean, "std": std}
    # Its metrics, thresholds and explanations refer to the second of two classes.
    classes = target["classes"] or []
    target["positive_class"] = classes[1] if len(classes) == 2 else None
    manifest = manifest | {"spec": manifest["spec"] | {"positive_class": target["positive_class"]}}
    renamed = {
        "pieces.columns": "basis.columns",
        "pieces.table": "basis.table",
        "curves": "numeric_embeddings",
        "embeddings": "level_embeddings",
    }
    return (
        manifest | {"preprocessor": _split_encoder(manifest["encoder"]), "target": target},
        {renamed.get(name, name): tensor for name, tensor in tensors.items()},
    )


def _split_encoder(encoder: Fields) -> Fields:
    columns = {column["name"]: column for column in encoder["inputs"]}
    flagged = {encoder["numbers"][index]["column"] for index in encoder["flagged"]}

    def numeric_encoder(column_type: str) -> Fields:
        scalers = [s for s in encoder["numbers"] if columns[s["column"]]["type"] == column_type]
        if column_type == "number":
            for scaler in scalers:
                scaler["missing_numbers"] = columns[scaler["column"]]["notation"]["missing_numbers"]
        indicators = [index for index, s in enumerate(scalers) if s["column"] in flagged]
        return {"kind": "numeric", "scalers": scalers, "indicators": indicators}

    numbers, dates = numeric_encoder("number"), numeric_encoder("datetime")
    date_parts = [vocabulary for vocabulary in encoder["categories"] if vocabulary["part"]]
    categories = [vocabulary for vocabulary in encoder["categories"] if not vocabulary["part"]]
    encoders = []
    if numbers["scalers"]:
        encoders.append(numbers)
    if dates["scalers"]:
        encoders.append({"kind": "datetime", "trend": dates, "parts": date_parts})
    if categories:
        encoders.append({"kind": "categorical", "columns": categories})
    return {"inputs": encoder["inputs"], "encoders": encoders}


# By the version that each upgrades from.
_UPGRADES: dict[int, Callable[[Fields, Tensors], tuple[Fields, Tensors]]] = {1: _from_format_1}
