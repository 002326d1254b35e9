"""From a request's body to its reply: on the event loop if that is quick, else in an assistant.

A protocol is one function that turns a body into a `Question`.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from fastapi import Request, Response

from models.errors import TooLargeError
from service.context import Context
from service.http.bodies import read_within
from service.http.uploads import receive_file
from service.predictions.cache import ServedModel, own_models
from service.predictions.json_input import Input
from service.predictions.outputs import Reply
from service.predictions.schemas import Options
from service.predictions.scoring import Scored, score
from service.resources import resources
from service.settings import Settings

# Up to about a millisecond of work is done on the event loop: handing it over would cost more.
INLINE_BYTES = 128 * 1024
INLINE_OPERATIONS = 20_000_000
EXPLANATION_COST = 1000
# A larger body goes by way of a file, so that this process never has to copy it whole.
IN_MEMORY_BYTES = 4 * 2**20

Body = TypeVar("Body", bytes, Path)


class Question(NamedTuple):
    model: str
    options: Options
    read: Callable[[ServedModel], Input]
    write: Callable[[Scored], Reply]


async def answer_body(
    context: Context, request: Request, parse: Callable[[bytes], Question]
) -> Response:
    """`parse` must be picklable, as a module-level function or a `partial` of one is."""
    limit = context.settings.max_predict_bytes
    if int(request.headers.get("content-length", limit)) > IN_MEMORY_BYTES:
        return await answer_file(context, request, functools.partial(_parse_file, parse))
    body = await read_within(request, limit)
    if len(body) <= INLINE_BYTES:
        question = parse(body)
        model = await context.models.get(question.model)
        given = question.read(model)
        work = len(given.cells.numbers) * model.predictor.size
        if work * (EXPLANATION_COST if question.options.explain else 1) <= INLINE_OPERATIONS:
            return _response(_reply(question, model, given, context.settings))
    return await _hand_over(context, parse, body, len(body))


async def answer_file(
    context: Context, request: Request, parse: Callable[[Path], Question]
) -> Response:
    async with receive_file(request, context.settings.max_predict_bytes) as upload:
        return await _hand_over(context, parse, upload.path, upload.path.stat().st_size)


async def _hand_over(
    context: Context, parse: Callable[[Body], Question], body: Body, size: int
) -> Response:
    assistants = context.assistants
    share = assistants.quick if size <= INLINE_BYTES else assistants.scoring
    return _response(await assistants.run(share, _assist, parse, body))


def _parse_file(parse: Callable[[bytes], Question], path: Path) -> Question:
    return parse(path.read_bytes())


def _assist(parse: Callable[[Body], Question], body: Body) -> Reply:
    question = parse(body)
    model = own_models().load(question.model)
    return _reply(question, model, question.read(model), resources().settings)


def _reply(question: Question, model: ServedModel, given: Input, settings: Settings) -> Reply:
    if (rows := len(given.cells.numbers)) > settings.max_predict_rows:
        raise TooLargeError(
            "too_many_rows",
            f"The request has {rows:,} rows, past the limit of {settings.max_predict_rows:,}. "
            "Upload them as a dataset, which GET /models/{ref}/predictions scores at any size.",
        )
    return question.write(score(model, given, question.options))


def _response(reply: Reply) -> Response:
    return Response(reply.content, headers=reply.headers, media_type=reply.media_type)
