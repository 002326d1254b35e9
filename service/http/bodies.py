"""Request bodies, read within their size limits, and the negotiation of a response's media type."""

import codecs
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, TypeVar

import mimeparse
import orjson
from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from models.errors import TooLargeError
from service.errors import BadRequestError, NotAcceptableError
from service.http.problems import invalid_request

Schema = TypeVar("Schema", bound=BaseModel)


async def stream_within(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body's chunks, up to `limit` bytes. A longer declared length is refused unread."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit:
            raise too_large(limit)
        yield chunk


async def read_within(request: Request, limit: int) -> bytes:
    """The whole body, which may have at most `limit` bytes."""
    return b"".join([chunk async for chunk in stream_within(request, limit)])


async def read_all(request: Request) -> bytes:
    """The whole body, whose declared length the caller has checked.

    It reads the ASGI messages itself, because the asynchronous generator behind `Request.body`
    would add 5% to a one-row prediction.
    """
    chunks = []
    while True:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)


def too_large(limit: int) -> TooLargeError:
    return TooLargeError("body_too_large", f"The body is past the limit of {limit:,} bytes.")


def parse_json(body: bytes) -> Any:
    """Parse strict JSON: no NaN, no broken Unicode, and at most 1,024 levels of nesting."""
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        excerpt = error.doc[error.pos : error.pos + 20]
        detail = f"The body is not valid JSON: {error}, near {excerpt!r}."
        if excerpt.lstrip("-").startswith(("NaN", "Inf")):
            detail += " Write a missing number as null."
        raise BadRequestError("invalid_json", detail) from None


def validate(schema: type[Schema], data: object) -> Schema:
    """Validate input that a route has parsed itself, with the errors that FastAPI's routes give."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        faults = [{**fault, "loc": ("request", *fault["loc"])} for fault in error.errors()]
        raise invalid_request(faults) from None


@lru_cache(maxsize=64)
def negotiate(accept: str | None, offered: tuple[str, ...]) -> str:
    """The offered media type that best matches an `Accept` header. The earlier one wins a tie."""
    if not accept:
        return offered[0]
    # mimeparse raises an error for a malformed range, where the other ranges should still count.
    ranges = [part for part in accept.lower().split(",") if part.split(";")[0].count("/") == 1]
    # It expects the most preferred type last.
    best: str = mimeparse.best_match(reversed(offered), ",".join(ranges))
    if not best:
        raise NotAcceptableError("not_acceptable", f"Accept one of {', '.join(offered)}.")
    return best
