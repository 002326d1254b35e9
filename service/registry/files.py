"""A model's files."""

from models.artifact import FILE_NAMES, Artifact
from service.errors import files_missing
from service.storage.backends import Storage


def folder_key(model_id: str) -> str:
    return f"models/{model_id}"


def store(storage: Storage, model_id: str, artifact: Artifact) -> None:
    keys = (f"{folder_key(model_id)}/{name}" for name in FILE_NAMES)
    storage.write(dict(zip(keys, artifact, strict=True)))


def fetch(storage: Storage, model_id: str) -> Artifact:
    try:
        return Artifact(*(storage.read(f"{folder_key(model_id)}/{name}") for name in FILE_NAMES))
    except FileNotFoundError:
        raise files_missing("model", model_id) from None
