"""The Open Inference Protocol, version 2, over REST."""

from functools import partial
from importlib.metadata import version as package_version
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import Path, Request, Response
from pydantic import BaseModel

from models.columns import ColumnType
from models.errors import InvalidInputError, quote_names
from service.api import health
from service.http.bodies import parse_json, validate
from service.http.examples import INFERENCES
from service.http.openapi import reference
from service.http.routing import AppContext, context_of, feature_router
from service.predictions.cache import ServedModel
from service.predictions.handler import Question, answer_body
from service.predictions.json_input import Input
from service.predictions.outputs import JSON, Reply, as_json, dump_json
from service.predictions.schemas import Options
from service.predictions.scoring import Scored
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

_INPUT_TYPES: dict[ColumnType, Datatype] = {"number": "FP64", "boolean": "BOOL"}
_LABEL_TYPES: dict[type, Datatype] = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}
_INFER: dict[str, Any] = {
    "response_model": InferResponse,
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": reference(InferRequest), "examples": INFERENCES}},
        }
    },
}

Version = Annotated[str, Path(examples=["1"])]

router = feature_router("/v2", "compatible protocols")


class ServerMetadata(BaseModel):
    name: str = "gradfit"
    version: str = package_version("gradfit")
    extensions: list[str] = []


class ServerHealth(BaseModel):
    live: bool = True
    ready: bool = True


class ModelReadiness(BaseModel):
    name: str
    ready: bool = True


class ModelMetadata(BaseModel):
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
    health.ready(context)
    return ServerHealth()


@router.get("/models/{ref}/ready", summary="Check that a model can be served")
async def is_model_ready(context: AppContext, ref: Reference) -> ModelReadiness:
    return ModelReadiness(name=(await context.models.get(ref)).name)


@router.get("/models/{ref}/versions/{version}/ready", summary="Check that a version can be served")
async def is_version_ready(context: AppContext, ref: Reference, version: Version) -> ModelReadiness:
    return await is_model_ready(context, f"{ref}:{version}")


@router.get("/models/{ref}", summary="Read a model's tensors")
def read_model(context: AppContext, ref: Reference) -> ModelMetadata:
    model = context.models.load(ref)
    manifest = model.predictor.manifest
    with context.database.begin() as session:
        versions = [str(number) for number in versions_of(session, model.name)]
    inputs = [
        TensorMetadata(
            name=column.name, datatype=_INPUT_TYPES.get(column.type, "BYTES"), shape=[-1]
        )
        for column in manifest.encoder.inputs
    ]
    outputs = [TensorMetadata(name="predictions", datatype=_prediction_type(model), shape=[-1])]
    if classes := manifest.target.classes:
        outputs.append(
            TensorMetadata(name="probabilities", datatype="FP64", shape=[-1, len(classes)])
        )
    return ModelMetadata(name=model.name, versions=versions, inputs=inputs, outputs=outputs)


@router.get("/models/{ref}/versions/{version}", summary="Read a version's tensors")
def read_version(context: AppContext, ref: Reference, version: Version) -> ModelMetadata:
    return read_model(context, f"{ref}:{version}")


@router.post("/models/{ref}/infer", summary="Predict, with one named tensor a column", **_INFER)
async def infer(request: Request, ref: Reference) -> Response:
    length = request.headers.get("inference-header-content-length", "")
    json_length = int(length) if length.isdecimal() and len(length) < 20 else None
    return await answer_body(await context_of(request), request, partial(_parse, ref, json_length))


@router.post("/models/{ref}/versions/{version}/infer", summary="Predict with one version", **_INFER)
async def infer_with_version(request: Request, ref: Reference, version: Version) -> Response:
    return await infer(request, f"{ref}:{version}")


def _parse(ref: str, json_length: int | None, body: bytes) -> Question:
    request = validate(InferRequest, parse_json(body[:json_length]))
    options = (request.parameters or Options()).model_copy(update={"id_column": None})

    def read(model: ServedModel) -> Input:
        columns = as_columns(request.inputs, body[json_length or len(body) :])
        return model.json_reader.read(None, columns, None)

    return Question(ref, options, read, partial(_write, request.id, request.outputs))


def _prediction_type(model: ServedModel) -> Datatype:
    return _LABEL_TYPES[type((model.predictor.manifest.target.classes or [0.0])[0])]


def _write(request_id: str | None, outputs: list[RequestedOutput] | None, scored: Scored) -> Reply:
    answer, model = as_json(scored._replace(explanation=None)), scored.model
    arrays: dict[str, Any] = {
        name: answer[name] for name in ("probabilities", "intervals") if name in answer
    }
    arrays |= scored.explanation._asdict() if scored.explanation else {}
    tensors = {
        "predictions": (_prediction_type(model), [len(scored.responses)], answer["predictions"])
    }
    tensors |= {
        name: ("FP64", list(array.shape), np.ravel(array)) for name, array in arrays.items()
    }

    wanted = [output.name for output in outputs or ()] or list(tensors)
    if unknown := [name for name in wanted if name not in tensors]:
        detail = f"There is no output {quote_names(unknown)}, only {quote_names(list(tensors))}."
        raise InvalidInputError("invalid_request", detail)
    fields = ("name", "datatype", "shape", "data")
    response = {
        "model_name": model.name,
        "model_version": str(model.version),
        "id": request_id or "",
        "parameters": {"model_id": model.id, "warnings": orjson.dumps(answer["warnings"]).decode()},
        "outputs": [
            dict(zip(fields, (name, *tensors[name]), strict=True)) for name in dict.fromkeys(wanted)
        ],
    }
    return dump_json(response)
