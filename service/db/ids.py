"""Ids that sort by age, so that a list's cursor is simply its last id."""

import re
import secrets
import time

_ID = re.compile(r"[a-z]{2,3}_[0-9a-f]{26}")


def new_id(prefix: str) -> str:
    """A new id: the prefix, the time in microseconds, and 48 random bits."""
    microseconds = time.time_ns() // 1000
    return f"{prefix}_{microseconds:014x}{secrets.token_hex(6)}"


def is_id(text: str) -> bool:
    """Whether the text has the form of an id."""
    return _ID.fullmatch(text) is not None
