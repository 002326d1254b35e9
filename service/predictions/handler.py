"""From a request's body to its reply: on the event loop if that is quick, else in an assistant.

A protocol is one function that turns a body into a `Question`.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from models.errors import TooLargeError
from service.errors import NotFoundError
from service.http.bodies import raw_headers
from service.http.context import Context
from service.http.uploads import receive_file
from service.predictions.cache import ServedModel, process_model_cache
from service.predictions.json_input import Input, SlowInputError
from service.predictions.outputs import Reply
from service.predictions.schemas import Options
from service.predictions.scoring import Scored, score
from service.runtime.resources import resources
from service.settings import Settings

# Up to a few milliseconds of work are done on the event loop: handing it over costs as much.
INLINE_BYTES = 512 * 1024
INLINE_OPERATIONS = 20_000_000
# In operations: writing the answer for a row, and explaining one weight.
ROW_COST, EXPLANATION_COST = 2000, 1000
# Requests up to this size have an assistant to themselves.
SMALL_BYTES = 128 * 1024
# A larger body, or one of no declared length, goes by way of a file, which checks the limit.
IN_MEMORY_BYTES = 4 * 2**20

Body = TypeVar("Body", bytes, Path)


class Question(NamedTuple):
    model: str
    options: Options
    read: Callable[[ServedModel], Input]
    write: Callable[[Scored], Reply]
    """Picklable, and free of the request's cells."""


async def answer_body(
    context: Context, request: Request, parse: Callable[[bytes], Question]
) -> Response:
    """`parse` must be picklable, as a module-level function or a `partial` of one is."""
    most = min(IN_MEMORY_BYTES, context.settings.max_predict_bytes)
    if int(raw_headers(request).get(b"content-length", most + 1)) > most:
        return await answer_file(context, request, functools.partial(_parse_file, parse))
    body = await _read(request)
    if len(body) <= INLINE_BYTES:
        reference, options, read, write = parse(body)
        model = await context.models.get(reference)
        try:
            given = read(model)
            cost = model.predictor.size * (EXPLANATION_COST if options.explain else 1)
            work = len(given.cells.numbers) * (ROW_COST + cost)
            if work <= INLINE_OPERATIONS:
                return _response(write(_score(model, given, options, context.settings)))
            options = Options(**options.model_dump(include=set(Options.model_fields)))
            return await _hand_over(context, len(body), _finish, model.id, given, options, write)
        except (SlowInputError, NotFoundError):  # the name may by now mean another version
            pass
    return await _hand_over(context, len(body), _assist, parse, body)


async def answer_file(
    context: Context, request: Request, parse: Callable[[Path], Question]
) -> Response:
    async with receive_file(request, context.settings.max_predict_bytes) as upload:
        return await _hand_over(context, upload.path.stat().st_size, _assist, parse, upload.path)


async def _read(request: Request) -> bytes:
    """A body of a declared length. `Request.body` would take a tenth of a small prediction."""
    chunks = []
    while (message := await request.receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


async def _hand_over(
    context: Context, size: int, work: Callable[..., Reply], *arguments: object
) -> Response:
    pool = context.pool
    share = pool.small_predictions if size <= SMALL_BYTES else pool.large_predictions
    return _response(await pool.run(share, work, *arguments))


def _parse_file(parse: Callable[[bytes], Question], path: Path) -> Question:
    return parse(path.read_bytes())


def _assist(parse: Callable[[Body], Question], body: Body) -> Reply:
    reference, options, read, write = parse(body)
    model = process_model_cache().load(reference)
    return _finish(model.id, read(model), options, write)


def _finish(
    model_id: str, given: Input, options: Options, write: Callable[[Scored], Reply]
) -> Reply:
    return write(
        _score(process_model_cache().by_id(model_id), given, options, resources().settings)
    )


def _score(model: ServedModel, given: Input, options: Options, settings: Settings) -> Scored:
    if (rows := len(given.cells.numbers)) > settings.max_predict_rows:
        raise TooLargeError(
            "too_many_rows",
            f"The request has {rows:,} rows, past the limit of {settings.max_predict_rows:,}. "
            "Upload them as a dataset, which GET /models/{ref}/predictions scores at any size.",
        )
    return score(model, given, options)


def _response(reply: Reply) -> Response:
    return Response(reply.content, headers=reply.headers, media_type=reply.media_type)
