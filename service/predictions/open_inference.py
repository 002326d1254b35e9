"""The routes of the Open Inference Protocol, version 2, over REST."""

from functools import partial
from importlib.metadata import version as package_version
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import Path, Request, Response
from pydantic import BaseModel

from models.data.schema import ColumnType
from models.errors import InvalidInputError, quote_names
from service.http.bodies import parse_json, validate
from service.http.examples import INFERENCES
from service.http.openapi import reference
from service.http.routing import AppContext, feature_router, plain_router
from service.predictions.cache import ServedModel
from service.predictions.handler import ScoringRequest, handler_of
from service.predictions.json_input import PredictionInputs
from service.predictions.outputs import JSON, EncodedResponse, as_json, encode_json
from service.predictions.schemas import PredictionOptions
from service.predictions.scoring import ScoredBatch
from service.predictions.tensors import (
    Datatype,
    InferRequest,
    InferResponse,
    RequestedOutput,
    TensorMetadata,
    as_columns,
)
from service.registry.operations import versions_of
from service.registry.routes import Reference

# Longer numbers are no real length, and `int` refuses very long ones.
MAX_LENGTH_DIGITS = 19

_INPUT_TYPES: dict[ColumnType, Datatype] = {"number": "FP64", "boolean": "BOOL"}
_LABEL_TYPES: dict[type, Datatype] = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}
_INFER_DOCUMENTATION: dict[str, Any] = {
    "response_model": InferResponse,
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": reference(InferRequest), "examples": INFERENCES}},
        }
    },
}

Version = Annotated[str, Path(examples=["1"])]

inference_router = plain_router("/v2", "compatible protocols")
router = feature_router("/v2", "compatible protocols")


class ServerMetadata(BaseModel):
    """The server's name and version, and the protocol extensions that it declares."""

    name: str = "gradfit"
    version: str = package_version("gradfit")
    extensions: list[str] = []


class ServerHealth(BaseModel):
    """The response to a health check that passed."""

    live: bool = True
    ready: bool = True


class ModelReadiness(BaseModel):
    """The response for a model that can be served."""

    name: str
    ready: bool = True


class ModelMetadata(BaseModel):
    """A model's versions, and its input and output tensors."""

    name: str
    versions: list[str]
    platform: str = "gradfit"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


@router.get("", summary="Read the server's metadata")
async def read_server() -> ServerMetadata:
    return ServerMetadata()


@router.get("/health/live", summary="Check that the process answers")
async def is_live() -> ServerHealth:
    return ServerHealth()


@router.get("/health/ready", summary="Check the database and the storage")
def is_ready(context: AppContext) -> ServerHealth:
    context.check_ready()
    return ServerHealth()


@router.get("/models/{ref}/ready", summary="Check that a model can be served")
async def is_model_ready(request: Request, ref: Reference) -> ModelReadiness:
    model = await handler_of(request).models.get(ref)
    return ModelReadiness(name=model.name)


@router.get("/models/{ref}/versions/{version}/ready", summary="Check that a version can be served")
async def is_version_ready(request: Request, ref: Reference, version: Version) -> ModelReadiness:
    return await is_model_ready(request, f"{ref}:{version}")


@router.get("/models/{ref}", summary="Read a model's tensors")
def read_model(context: AppContext, request: Request, ref: Reference) -> ModelMetadata:
    model = handler_of(request).models.load(ref)
    manifest = model.predictor.manifest
    with context.database.begin() as session:
        versions = [str(number) for number in versions_of(session, model.name)]
    inputs = [
        TensorMetadata(
            name=column.name, datatype=_INPUT_TYPES.get(column.type, "BYTES"), shape=[-1]
        )
        for column in manifest.preprocessor.inputs
    ]
    outputs = [TensorMetadata(name="predictions", datatype=_prediction_type(model), shape=[-1])]
    if classes := manifest.target.classes:
        outputs.append(
            TensorMetadata(name="probabilities", datatype="FP64", shape=[-1, len(classes)])
        )
    return ModelMetadata(name=model.name, versions=versions, inputs=inputs, outputs=outputs)


@router.get("/models/{ref}/versions/{version}", summary="Read a version's tensors")
def read_version(
    context: AppContext, request: Request, ref: Reference, version: Version
) -> ModelMetadata:
    return read_model(context, request, f"{ref}:{version}")


@inference_router.post(
    "/models/{ref}/infer", summary="Predict, with one named tensor a column", **_INFER_DOCUMENTATION
)
async def infer(request: Request, ref: Reference) -> Response:
    parse = partial(_parse_body, ref, _json_length(request))
    return await handler_of(request).handle_request(request, parse)


@inference_router.post(
    "/models/{ref}/versions/{version}/infer",
    summary="Predict with one version",
    **_INFER_DOCUMENTATION,
)
async def infer_with_version(request: Request, ref: Reference, version: Version) -> Response:
    return await infer(request, f"{ref}:{version}")


def _json_length(request: Request) -> int | None:
    """The length of the body's JSON part, if binary tensors follow it (Triton's extension)."""
    length = request.headers.get("inference-header-content-length", "")
    if length.isdecimal() and len(length) <= MAX_LENGTH_DIGITS:
        return int(length)
    return None


def _parse_body(ref: str, json_length: int | None, body: bytes) -> ScoringRequest:
    if json_length is None:
        json_length = len(body)
    request = validate(InferRequest, parse_json(body[:json_length]))
    options = request.parameters or PredictionOptions()
    # This protocol has no output for the rows' ids.
    options = options.model_copy(update={"id_column": None})

    def read_inputs(model: ServedModel) -> PredictionInputs:
        columns = as_columns(request.inputs, body[json_length:])
        return model.json_reader.read(None, columns, None)

    encode = partial(_encode_response, request.id, request.outputs)
    return ScoringRequest(ref, options, read_inputs, encode)


def _prediction_type(model: ServedModel) -> Datatype:
    classes = model.predictor.manifest.target.classes
    return _LABEL_TYPES[type(classes[0])] if classes else "FP64"


def _encode_response(
    request_id: str | None, requested: list[RequestedOutput] | None, result: ScoredBatch
) -> EncodedResponse:
    # Explanations are sent as tensors, so the native protocol's objects need not be built.
    native = as_json(result._replace(explanation=None))
    tensors = _output_tensors(result, native)
    names = [output.name for output in requested] if requested else list(tensors)
    unknown = [name for name in names if name not in tensors]
    if unknown:
        detail = f"There is no output {quote_names(unknown)}, only {quote_names(list(tensors))}."
        raise InvalidInputError("invalid_request", detail)
    model = result.model
    warnings = orjson.dumps(native["warnings"]).decode()
    return encode_json(
        {
            "model_name": model.name,
            "model_version": str(model.version),
            "id": request_id or "",
            "parameters": {"model_id": model.id, "warnings": warnings},
            "outputs": [{"name": name, **tensors[name]} for name in dict.fromkeys(names)],
        }
    )


def _output_tensors(result: ScoredBatch, native: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Every available output by name, given the native protocol's JSON for the same result."""
    tensors = {
        "predictions": {
            "datatype": _prediction_type(result.model),
            "shape": [len(result.y_pred)],
            "data": native["predictions"],
        }
    }
    arrays: dict[str, Any] = {
        name: native[name] for name in ("probabilities", "intervals") if name in native
    }
    if result.explanation:
        arrays.update(result.explanation._asdict())
    for name, array in arrays.items():
        tensors[name] = {"datatype": "FP64", "shape": list(array.shape), "data": np.ravel(array)}
    return tensors
