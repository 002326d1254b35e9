"""A model as stored: JSON and safetensors, free of code, import paths and devices."""

from typing import NamedTuple

import orjson
import safetensors.torch

from models.errors import UnsupportedFormatError
from models.networks import Pieces, build_network
from models.predictor import Manifest, Predictor

FORMAT_VERSION = 1


class Artifact(NamedTuple):
    manifest: bytes
    weights: bytes


FILE_NAMES = ("model.json", "weights.safetensors")


def dump(predictor: Predictor) -> Artifact:
    manifest = {"format_version": FORMAT_VERSION, **predictor.manifest.model_dump(mode="json")}
    tensors = {name: t.cpu().contiguous() for name, t in predictor.network.state_dict().items()}
    return Artifact(orjson.dumps(manifest), safetensors.torch.save(tensors))


def load(artifact: Artifact) -> Predictor:
    fields = orjson.loads(artifact.manifest)
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise UnsupportedFormatError(
            "newer_format",
            f"The model is stored in format {version}, and this gradfit reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gradfit.",
        )
    manifest = Manifest.model_validate(fields)
    tensors = safetensors.torch.load(artifact.weights)
    network = build_network(
        manifest.spec.model,
        manifest.encoder,
        manifest.loss.outputs,
        lambda: Pieces(tensors["pieces.columns"], tensors["pieces.table"]),
    )
    # Assigning keeps the stored precision.
    network.load_state_dict(tensors, assign=True)
    return Predictor(manifest, network.eval().requires_grad_(False))
