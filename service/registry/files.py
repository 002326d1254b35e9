"""A model's files in storage."""

from models.export.artifact import FILE_NAMES, Artifact
from service.errors import files_missing
from service.storage.backends import Storage


def folder_key(model_id: str) -> str:
    return f"models/{model_id}"


def store(storage: Storage, model_id: str, artifact: Artifact) -> None:
    storage.write(dict(zip(_file_keys(model_id), artifact, strict=True)))


def fetch(storage: Storage, model_id: str) -> Artifact:
    try:
        return Artifact(*(storage.read(key) for key in _file_keys(model_id)))
    except FileNotFoundError:
        raise files_missing("model", model_id) from None


def _file_keys(model_id: str) -> list[str]:
    return [f"{folder_key(model_id)}/{name}" for name in FILE_NAMES]
