"""A model as stored: JSON and safetensors, free of code, import paths and devices."""

from typing import NamedTuple

import orjson
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from models.cells import batch_from_table
from models.errors import InvalidInputError, UnsupportedFormatError
from models.networks import Network, Pieces, build_network
from models.predictor import Manifest, Predictor

_BLANK_TYPES = {"number": pa.float64(), "datetime": pa.timestamp("us")}
FORMAT_VERSION = 1


class Artifact(NamedTuple):
    manifest: bytes
    weights: bytes


FILE_NAMES = ("model.json", "weights.safetensors")


def dump(predictor: Predictor) -> Artifact:
    manifest = {"format_version": FORMAT_VERSION, **predictor.manifest.model_dump(mode="json")}
    tensors = {
        name: t.cpu().contiguous().clone() for name, t in predictor.network.state_dict().items()
    }
    return Artifact(orjson.dumps(manifest), safetensors.torch.save(tensors))


def load(artifact: Artifact) -> Predictor:
    manifest, tensors = _read(artifact)
    network = _build(manifest, tensors)
    # Assigning keeps the stored precision.
    network.load_state_dict(tensors, assign=True)
    return Predictor(manifest, network.eval().requires_grad_(False))


def load_untrusted(artifact: Artifact) -> Predictor:
    """Load files from elsewhere, checking that they make a model that can be served."""
    try:
        manifest, tensors = _read(artifact)
        _check_manifest(manifest)
        # On the meta device first, so that a manifest cannot claim more memory than was sent.
        with torch.device("meta"):
            expected = _build(manifest, tensors).state_dict()
        if {n: t.shape for n, t in expected.items()} != {n: t.shape for n, t in tensors.items()}:
            raise ValueError("the weights are not those of the network that is described")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        predictor, encoder = load(artifact), manifest.encoder
        encoder.typical_row()
        blanks = {
            c.name: pa.nulls(1, _BLANK_TYPES.get(c.type, pa.string())) for c in encoder.inputs
        }
        predictor.predict(batch_from_table(pa.table(blanks), encoder.inputs))
    except UnsupportedFormatError:
        raise
    except Exception as error:  # whichever library trips over them, the files are at fault
        raise invalid("The model's files are not valid", error) from None
    return predictor


def invalid(summary: str, error: Exception) -> InvalidInputError:
    return InvalidInputError("invalid_model", f"{summary}: {' '.join(str(error).split())[:300]}")


def _read(artifact: Artifact) -> tuple[Manifest, dict[str, Tensor]]:
    fields = orjson.loads(artifact.manifest)
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise UnsupportedFormatError(
            "newer_format",
            f"The model is stored in format {version}, and this gradfit reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gradfit.",
        )
    return Manifest.model_validate(fields), safetensors.torch.load(artifact.weights)


def _build(manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
    def pieces() -> Pieces:
        return Pieces(tensors["pieces.columns"], tensors["pieces.table"])

    return build_network(manifest.spec.model, manifest.encoder, manifest.loss.outputs, pieces)


def _check_manifest(manifest: Manifest) -> None:
    spec, encoder, classes = manifest.spec, manifest.encoder, manifest.target.classes
    names = [column.name for column in encoder.inputs]
    numeric = [c.name for kind in ("number", "datetime") for c in encoder.inputs if c.type == kind]
    used = {names[owner] for owner in encoder.owners}
    if [f.column for f in encoder.numbers] != numeric or not 0 < len(used) == len(names):
        raise ValueError("the features do not match the inputs")
    if spec.model.type == "auto":
        raise ValueError("the model's type is not settled")
    task = "regression" if classes is None else "classification"
    if spec.task != task or (spec.model.loss == "log") != (classes is not None):
        raise ValueError("the task, the loss and the classes do not agree")
    if classes is not None and (len(set(classes)) < 2 or len(set(map(type, classes))) > 1):
        raise ValueError("there must be two or more classes, of one type")
    if "\0" in spec.target:
        raise ValueError("the target's name holds a NUL")
