"""The parts of the OpenAPI document that FastAPI cannot work out."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.http.access import is_public
from service.http.problems import MEDIA_TYPE, Problem

SCHEMAS = "#/components/schemas/"


def reference(model: type[BaseModel]) -> dict[str, str]:
    """A JSON reference to a model's schema among the document's components."""
    return {"$ref": SCHEMAS + model.__name__}


def query_parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    """A model's fields as query parameters, without defaults: Swagger UI would send them all."""
    return [
        {
            "name": name,
            "in": "query",
            "description": field["description"],
            "schema": {key: value for key, value in field.items() if key != "default"},
        }
        for name, field in model.model_json_schema()["properties"].items()
    ]


def complete_on_demand(app: FastAPI, bodies: Sequence[type[BaseModel]]) -> None:
    """Complete the app's document when it is first asked for, which takes most of a second.

    `bodies` are the request schemas that routes parse themselves.
    """
    generate = app.openapi

    @cache
    def completed() -> dict[str, Any]:
        document = generate()
        _complete(document, bodies)
        return document

    app.openapi = completed  # type: ignore[method-assign]


def _complete(document: dict[str, Any], bodies: Sequence[type[BaseModel]]) -> None:
    """Add the problem format, the security scheme and the schemas of `bodies`."""
    components = document["components"]
    models: list[type[BaseModel]] = [Problem, *bodies]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=SCHEMAS + "{model}"
    )
    components["schemas"] = schemas["$defs"] | components["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    components["securitySchemes"] = {
        "key": {
            "type": "http",
            "scheme": "bearer",
            "description": "Unless on loopback with none set",
        }
    }
    problem = {"content": {MEDIA_TYPE: {"schema": reference(Problem)}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "The request is at fault", **problem}
            operation["responses"]["5XX"] = {"description": "The service is at fault", **problem}
            if not is_public(path):
                # The empty alternative is for a server that needs no key.
                operation["security"] = [{"key": []}, {}]
