"""Ids that sort by age, so that a list's cursor is simply its last id."""

import re
import secrets
import time

_ID = re.compile(r"[a-z]{2,3}_[0-9a-f]{26}")


def new_id(prefix: str) -> str:
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
