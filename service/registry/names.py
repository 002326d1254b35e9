"""The rules for a model's name, and the name that it gets by default."""

import re
import zlib
from pathlib import PurePath
from typing import Annotated

from pydantic import AfterValidator, Field

from service.db.ids import is_id

MAX_LENGTH = 100
# A default name may end in a dash and eight hexadecimal digits.
CHECKSUM_LENGTH = 9
# A name cannot start with a dot, because clients drop "." and ".." from a URL.
NAME = rf"[A-Za-z0-9_-][A-Za-z0-9._-]{{0,{MAX_LENGTH - 1}}}"
REFERENCE = "An id, a name (its newest version), `name:3` or `name@alias`"


def _refuse_id(name: str) -> str:
    if is_id(name):
        raise ValueError("a name cannot have the form of an id")
    return name


ModelName = Annotated[str, Field(pattern=f"^{NAME}$"), AfterValidator(_refuse_id)]


def default_name(dataset_name: str, target: str) -> str:
    """A valid name made from the dataset's and the target's, such as `houses-price`."""
    words = re.findall(r"[A-Za-z0-9_]+", f"{PurePath(dataset_name).stem} {target}")
    name = "-".join(words)[: MAX_LENGTH - CHECKSUM_LENGTH] or "model"
    if f"{dataset_name}{target}".isascii() and not is_id(name):
        return name
    # Characters outside ASCII were dropped, so a checksum keeps different targets' names apart.
    checksum = zlib.crc32(f"{dataset_name} {target}".encode())
    return f"{name}-{checksum:08x}"
