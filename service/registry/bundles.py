"""Export and import of models. A bundle is a zip of a model's stored files and its card.

These functions run in a pool process.
"""

import io
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from models.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from models.export import artifact
from service.db.ids import new_id
from service.registry import files
from service.registry.names import ModelName
from service.registry.operations import read_model
from service.registry.registration import add_model, describe_model
from service.registry.schemas import Card, ModelRead
from service.runtime.resources import resources
from service.storage import garbage

CARD = "card.json"
MAX_BUNDLE_BYTES = 2**30


class NamedCard(Card):
    """The card in a bundle, which also holds the model's name."""

    name: ModelName


def export_model(reference: str, file_format: str) -> tuple[str, bytes]:
    """A model as a bundle or an ONNX graph: a name for the file, and its content."""
    _, database, storage = resources()
    with database.begin() as session:
        model = read_model(session, reference)
    stored = files.fetch(storage, model.id)
    stem = f"{model.name}-{model.version}"
    if file_format == "onnx":
        if not find_spec("onnxscript"):
            raise InvalidInputError("onnx_unavailable", "Install gradfit with its onnx extra.")
        from models.export.onnx import export_onnx

        return f"{stem}.onnx", export_onnx(artifact.load(stored))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as bundle:
        for name, part in zip(artifact.FILE_NAMES, stored, strict=True):
            bundle.writestr(name, part)
        bundle.writestr(CARD, model.model_dump_json(include=set(NamedCard.model_fields)))
    return f"{stem}.gradfit.zip", content.getvalue()


def import_model(upload: Path, name: str | None, process_id: str) -> ModelRead:
    """Check an uploaded bundle, and register it under `name` or the name in its card."""
    _, database, storage = resources()
    manifest, weights, card_json = _unpack(upload)
    predictor = artifact.load_untrusted(artifact.Artifact(manifest, weights))
    try:
        uploaded_card = NamedCard.model_validate_json(card_json)
    except ValidationError as error:
        raise artifact.invalid(f"{CARD} is not valid", error) from None
    # The card is not trusted for the fields that follow from the model itself.
    fields = dict(uploaded_card) | describe_model(predictor.manifest)
    card = Card(**fields)

    model_id = new_id("mdl")
    folder = files.folder_key(model_id)
    with garbage.provisional(database, storage, folder, process_id):
        files.store(storage, model_id, artifact.dump(predictor))
        with database.begin() as session:
            garbage.keep(session, folder)
            add_model(session, model_id, name or uploaded_card.name, card)
            return read_model(session, model_id)


def _unpack(upload: Path) -> list[bytes]:
    """A bundle's manifest, weights and card."""
    names = (*artifact.FILE_NAMES, CARD)
    try:
        with zipfile.ZipFile(upload) as bundle:
            parts = [bundle.getinfo(name) for name in names]
            # A false size does no harm, because no more than the declared size is read.
            if sum(part.file_size for part in parts) > MAX_BUNDLE_BYTES:
                detail = f"The bundle expands past the limit of {MAX_BUNDLE_BYTES:,} bytes."
                raise TooLargeError("decoded_too_large", detail)
            return [bundle.open(part).read(part.file_size) for part in parts]
    except (zipfile.BadZipFile, KeyError, RuntimeError, ValueError, OSError, EOFError, zlib.error):
        raise UnsupportedFormatError(
            "unsupported_format",
            f"The file is not a whole gradfit bundle, which is a zip of {', '.join(names)}. "
            "Other kinds of model, pickles among them, are never opened.",
        ) from None
