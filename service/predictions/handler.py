"""The inference handler, which takes every protocol's requests from body to response.

A protocol is one function that parses a body into a `ScoringRequest`. The handler scores a small
request on the event loop, and sends any other to the process pool.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from fastapi import Request, Response

from models.errors import TooLargeError
from service.errors import NotFoundError
from service.http.bodies import read_all
from service.http.context import Context
from service.http.uploads import receive_file
from service.predictions.cache import ModelCache, ServedModel, process_model_cache
from service.predictions.json_input import PredictionInputs, SlowInputError
from service.predictions.outputs import EncodedResponse
from service.predictions.schemas import PredictionOptions
from service.predictions.scoring import Observer, ScoredBatch, score
from service.runtime.resources import resources
from service.settings import Settings

# Up to a few milliseconds of work stay on the event loop, since using the pool costs as much.
MAX_INLINE_BYTES = 512 * 1024
MAX_INLINE_OPERATIONS = 20_000_000
# The operations that it takes to encode one row's output, and to explain one weight.
ROW_COST = 2000
EXPLANATION_COST = 1000
# Requests up to this size have a pool process reserved, so they never wait behind a large one.
MAX_SMALL_BYTES = 128 * 1024
# A larger body is streamed to a file, as is one whose length is not declared.
MAX_IN_MEMORY_BYTES = 4 * 2**20

Body = TypeVar("Body", bytes, Path)
ResponseEncoder = Callable[[ScoredBatch], EncodedResponse]


class ScoringRequest(NamedTuple):
    """A parsed prediction request, in the form that all protocols share."""

    model: str
    """A reference to the model."""
    options: PredictionOptions
    read_inputs: Callable[[ServedModel], PredictionInputs]
    """Converts the request's values to the columns that the model takes."""
    encode_response: ResponseEncoder
    """It may be sent to a pool process, so it must be picklable and hold none of the values."""


class InferenceHandler:
    """The handler behind every prediction route, with this process's model cache and observers.

    A `parse` function may be sent to a pool process, so it must be picklable: a module-level
    function, or a `partial` of one.
    """

    def __init__(self, context: Context, observers: Sequence[Observer] = ()) -> None:
        self._settings = context.settings
        self._pool = context.pool
        self.observers = tuple(observers)
        self.models = ModelCache(
            context.database,
            context.storage,
            context.settings.model_cache_bytes,
            context.notifications,
        )

    async def handle_request(
        self, request: Request, parse: Callable[[bytes], ScoringRequest]
    ) -> Response:
        """Handle a request whose protocol parses the whole body as bytes."""
        length = request.headers.get("content-length")
        limit = min(MAX_IN_MEMORY_BYTES, self._settings.max_predict_bytes)
        if length is None or int(length) > limit:
            return await self.handle_file(request, partial(_parse_file_content, parse))
        return await self.handle_body(await read_all(request), parse)

    async def handle_file(
        self, request: Request, parse: Callable[[Path], ScoringRequest]
    ) -> Response:
        """Handle a request whose body is a file, which only a pool process may open."""
        async with receive_file(request, self._settings.max_predict_bytes) as upload:
            size = upload.path.stat().st_size
            return await self._run_in_pool(size, _parse_and_score, parse, upload.path)

    async def handle_body(self, body: bytes, parse: Callable[[bytes], ScoringRequest]) -> Response:
        """Handle a body that is already in memory."""
        if len(body) <= MAX_INLINE_BYTES:
            request = parse(body)
            model = await self.models.get(request.model)
            try:
                return await self._read_and_score(model, request, len(body))
            except SlowInputError:
                pass  # Converting these values would hold up the event loop.
            except NotFoundError:
                pass  # The model has just been deleted, but its name may mean another version now.
        return await self._run_in_pool(len(body), _parse_and_score, parse, body)

    async def _read_and_score(
        self, model: ServedModel, request: ScoringRequest, size: int
    ) -> Response:
        """Read the inputs on the event loop, and score them there too if that is quick."""
        inputs = request.read_inputs(model)
        if _estimate_operations(model, inputs, request.options) <= MAX_INLINE_OPERATIONS:
            _check_row_limit(inputs, self._settings)
            result = score(model, inputs, request.options, self.observers)
            return _as_response(request.encode_response(result))
        # The options may be a subclass that holds the request's values, which need not be sent.
        fields = request.options.model_dump(include=set(PredictionOptions.model_fields))
        options = PredictionOptions(**fields)
        return await self._run_in_pool(
            size, _score_and_encode, model.id, inputs, options, request.encode_response
        )

    async def _run_in_pool(
        self, size: int, function: Callable[..., EncodedResponse], *arguments: object
    ) -> Response:
        """Call `function` in a pool process, with the observers as its last argument."""
        pool = self._pool
        limiter = pool.small_predictions if size <= MAX_SMALL_BYTES else pool.large_predictions
        return _as_response(await pool.run(limiter, function, *arguments, self.observers))


def handler_of(request: Request) -> InferenceHandler:
    """The handler of the application that received `request`."""
    handler: InferenceHandler = request.scope["state"]["inference"]
    return handler


def _estimate_operations(
    model: ServedModel, inputs: PredictionInputs, options: PredictionOptions
) -> int:
    per_row = model.predictor.size
    if options.explain:
        per_row *= EXPLANATION_COST
    return len(inputs.cells.numbers) * (per_row + ROW_COST)


def _check_row_limit(inputs: PredictionInputs, settings: Settings) -> None:
    rows = len(inputs.cells.numbers)
    if rows > settings.max_predict_rows:
        raise TooLargeError(
            "too_many_rows",
            f"The request has {rows:,} rows, past the limit of {settings.max_predict_rows:,}. "
            "Upload them as a dataset, which GET /models/{ref}/predictions scores at any size.",
        )


def _as_response(encoded: EncodedResponse) -> Response:
    return Response(encoded.content, headers=encoded.headers, media_type=encoded.media_type)


# The functions below run in a pool process.


def _parse_file_content(parse: Callable[[bytes], ScoringRequest], path: Path) -> ScoringRequest:
    return parse(path.read_bytes())


def _parse_and_score(
    parse: Callable[[Body], ScoringRequest], body: Body, observers: Sequence[Observer]
) -> EncodedResponse:
    request = parse(body)
    model = process_model_cache().load(request.model)
    inputs = request.read_inputs(model)
    return _score_and_encode(model.id, inputs, request.options, request.encode_response, observers)


def _score_and_encode(
    model_id: str,
    inputs: PredictionInputs,
    options: PredictionOptions,
    encode_response: ResponseEncoder,
    observers: Sequence[Observer],
) -> EncodedResponse:
    model = process_model_cache().by_id(model_id)
    _check_row_limit(inputs, resources().settings)
    return encode_response(score(model, inputs, options, observers))
