"""The artifact: a model as stored, in JSON and safetensors, free of code and of devices."""

from typing import NamedTuple

import orjson
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from models.data.batch import batch_from_table
from models.data.target import LabelledRows
from models.errors import InvalidInputError, UnsupportedFormatError
from models.evaluation.scoring import LabelledPredictions
from models.export.upgrades import FORMAT_VERSION, upgrade
from models.families.base import get_family
from models.network import Network
from models.plugins import FAMILIES
from models.predictor import Manifest, Predictor
from models.spec.job import family_fields

FILE_NAMES = ("model.json", "weights.safetensors")

# The prefix of the tensors that hold held-out predictions, and no weights.
_HELD_OUT = "held_out/"
_ARROW_TYPES = {"number": pa.float64(), "datetime": pa.timestamp("us")}


class Artifact(NamedTuple):
    """The contents of a model's files, in the order of `FILE_NAMES`."""

    manifest: bytes
    weights: bytes


def dump(predictor: Predictor) -> Artifact:
    """Serialise a model in the current format."""
    manifest = {"format_version": FORMAT_VERSION, **predictor.manifest.model_dump(mode="json")}
    state = predictor.network.state_dict()
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
    if predictor.held_out:
        tensors |= _held_out_tensors(predictor.held_out)
    return Artifact(orjson.dumps(manifest), safetensors.torch.save(tensors))


def load(artifact: Artifact) -> Predictor:
    """Load a model that this service stored, in any released format."""
    return _assemble(*_read(artifact))


def load_untrusted(artifact: Artifact) -> Predictor:
    """Load files from elsewhere, checking that they make a model that can be served."""
    try:
        manifest, tensors = _read(artifact)
        _check_manifest(manifest)
        _check_weights(manifest, tensors)
        predictor = _assemble(manifest, tensors)
        _check_prediction(predictor)
        _check_held_out(predictor)
    except UnsupportedFormatError:
        raise
    except Exception as error:  # whichever library trips over them, the files are at fault
        raise invalid("The model's files are not valid", error) from None
    return predictor


def invalid(summary: str, error: Exception) -> InvalidInputError:
    """The error for an imported model, with the start of the underlying error's message."""
    return InvalidInputError("invalid_model", f"{summary}: {' '.join(str(error).split())[:300]}")


def _read(artifact: Artifact) -> tuple[Manifest, dict[str, Tensor]]:
    fields, tensors = upgrade(
        orjson.loads(artifact.manifest), safetensors.torch.load(artifact.weights)
    )
    get_family(fields["spec"]["model"]["type"])  # names the family if it is not installed
    return Manifest.model_validate(fields), tensors


def _build(manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
    return get_family(manifest.spec.model.type).build(manifest, tensors)


def _assemble(manifest: Manifest, tensors: dict[str, Tensor]) -> Predictor:
    weights = _network_tensors(tensors)
    network = _build(manifest, weights)
    network.load_state_dict(weights, assign=True)  # assigning keeps the stored precision
    return Predictor(manifest, network, _read_held_out(tensors))


def _network_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(_HELD_OUT)}


def _held_out_tensors(held_out: LabelledPredictions) -> dict[str, Tensor]:
    arrays = held_out.labelled._asdict() | {"y_pred": held_out.y_pred}
    return {_HELD_OUT + name: torch.tensor(a) for name, a in arrays.items() if a is not None}


def _read_held_out(tensors: dict[str, Tensor]) -> LabelledPredictions | None:
    arrays = {
        name.removeprefix(_HELD_OUT): tensor.numpy()
        for name, tensor in tensors.items()
        if name.startswith(_HELD_OUT)
    }
    if not arrays:
        return None
    y_pred = arrays.pop("y_pred")
    return LabelledPredictions(LabelledRows(**arrays), y_pred)


def _check_manifest(manifest: Manifest) -> None:
    spec, preprocessor, classes = manifest.spec, manifest.preprocessor, manifest.target.classes
    inputs = sorted(column.name for column in preprocessor.inputs)
    encoded = sorted(name for encoder in preprocessor.encoders for name in encoder.column_names())
    if not inputs or encoded != inputs:
        raise ValueError("the features do not match the inputs")
    task = "regression" if classes is None else "classification"
    if spec.task != task or manifest.loss.task != task:
        raise ValueError("the task, the loss and the classes do not agree")
    if classes is not None and (len(set(classes)) < 2 or len(set(map(type, classes))) > 1):
        raise ValueError("there must be two or more classes, of one type")
    dates = [column.name for column in preprocessor.inputs if column.type == "datetime"]
    if manifest.forecast and manifest.forecast.column not in dates:
        raise ValueError("the intervals depend on a date that is no input")
    if "\0" in spec.target:
        raise ValueError("the target's name holds a NUL")
    for family in FAMILIES.names:
        for name, field in family_fields(family).items():
            is_foreign = name not in family_fields(spec.model.type)
            if is_foreign and getattr(spec.model, name) != field.default:
                raise ValueError(f"{name} is no setting of a {spec.model.type} model")


def _check_weights(manifest: Manifest, tensors: dict[str, Tensor]) -> None:
    # On the meta device, so that a manifest cannot claim more memory than was sent.
    weights = _network_tensors(tensors)
    with torch.device("meta"):
        expected = _build(manifest, weights).state_dict()
    if _shapes(expected) != _shapes(weights):
        raise ValueError("the weights are not those of the network that is described")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("some weights are not finite")


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _check_prediction(predictor: Predictor) -> None:
    """Raise unless the model can make its example row, and can predict a row of blanks."""
    preprocessor = predictor.manifest.preprocessor
    preprocessor.example_row()
    blanks = {
        column.name: pa.nulls(1, _ARROW_TYPES.get(column.type, pa.string()))
        for column in preprocessor.inputs
    }
    predictor.predict(batch_from_table(pa.table(blanks), preprocessor.inputs))


def _check_held_out(predictor: Predictor) -> None:
    if predictor.held_out is None:
        return
    (labelled, y_pred), target = predictor.held_out, predictor.manifest.target
    rows = len(y_pred)
    shapes = {array.shape for array in labelled if array is not None}
    if not rows or shapes != {(rows,)} or y_pred.shape != (rows, target.prediction_width):
        raise ValueError("the held-out predictions do not match their rows")
    if target.classes and not set(labelled.y.tolist()) <= set(range(len(target.classes))):
        raise ValueError("the held-out rows have classes that the model lacks")
