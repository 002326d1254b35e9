"""The check that a request's query holds only what its route takes."""

from collections.abc import Iterator
from typing import get_origin

from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import QueryParams

from models.errors import InvalidInputError, quote_names

# A route's query parameters by name, each with whether it may be repeated.
QueryParameters = dict[str, bool]


def parameters_of(route: APIRoute) -> QueryParameters:
    """The query parameters in a route's signature, and those that it documents and reads itself."""
    parameters = dict(_declared(route.dependant))
    for parameter in (route.openapi_extra or {}).get("parameters", ()):
        if parameter["in"] == "query":
            parameters[parameter["name"]] = parameter["schema"].get("type") == "array"
    return parameters


def _declared(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    for parameter in dependant.query_params:
        annotation = parameter.field_info.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            fields = annotation.model_fields
        else:
            fields = {parameter.name: parameter.field_info}
        for name, field in fields.items():
            yield field.alias or name, get_origin(field.annotation) is list
    for dependency in dependant.dependencies:
        yield from _declared(dependency)


def check_query(query: QueryParams, parameters: QueryParameters) -> None:
    """Refuse an unknown parameter, and two different values of one that takes a single value."""
    if unknown := [name for name in query if name not in parameters]:
        known = quote_names(list(parameters), len(parameters)) or "none"
        detail = f"{quote_names(unknown)} is not a known query parameter. This route takes {known}."
        raise InvalidInputError("invalid_request", detail)
    for name in query:
        values = list(dict.fromkeys(query.getlist(name)))
        if len(values) > 1 and not parameters[name]:
            detail = f"The query gives {name} the values {quote_names(values)}. Give one."
            raise InvalidInputError("invalid_request", detail)
