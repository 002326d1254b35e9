"""Models' names."""

import re
import zlib
from pathlib import PurePath
from typing import Annotated

from pydantic import AfterValidator, Field

from service.db.ids import is_id

MAX_LENGTH = 100
# A leading dot would make "." and "..", which clients drop from a URL.
NAME = rf"[A-Za-z0-9_-][A-Za-z0-9._-]{{0,{MAX_LENGTH - 1}}}"
REFERENCE = "An id, a name (its newest version), `name:3` or `name@alias`"


def _unlike_an_id(name: str) -> str:
    if is_id(name):
        raise ValueError("a name cannot have the form of an id")
    return name


ModelName = Annotated[str, Field(pattern=f"^{NAME}$"), AfterValidator(_unlike_an_id)]


def default_name(dataset_name: str, target: str) -> str:
    words = re.findall(r"[A-Za-z0-9_]+", f"{PurePath(dataset_name).stem} {target}")
    name = "-".join(words)[: MAX_LENGTH - 9] or "model"
    if f"{dataset_name}{target}".isascii() and not is_id(name):
        return name
    # Other scripts leave no trace in the words, and two targets must not share a name.
    return f"{name}-{zlib.crc32(f'{dataset_name} {target}'.encode()):08x}"
