"""Reading request bodies within their limits."""

from collections.abc import AsyncIterator
from typing import Any

import orjson
from fastapi import Request

from models.errors import TooLargeError
from service.errors import BadRequestError


async def stream_within(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Refuses a declared length at once, and a chunked body as it passes the limit."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > limit:
            raise too_large(limit)
        yield chunk


def too_large(limit: int) -> TooLargeError:
    return TooLargeError("body_too_large", f"The body is past the limit of {limit:,} bytes.")


async def read_within(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in stream_within(request, limit)])


def parse_json(body: bytes) -> Any:
    """Strictly: no NaN, no broken Unicode, and at most 1,024 levels of nesting."""
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 20]
        hint = " Write a missing number as null." if near.lstrip("-")[:3] in ("NaN", "Inf") else ""
        detail = f"The body is not valid JSON: {error}, near {near!r}.{hint}"
        raise BadRequestError("invalid_json", detail) from None
