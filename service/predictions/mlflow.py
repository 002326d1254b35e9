"""MLflow's scoring protocol."""

from functools import partial
from typing import Annotated, Any, Self

from fastapi import Request, Response
from pydantic import BaseModel, Field, SkipValidation, model_validator

from models.errors import InvalidInputError, quote_names
from service.http.bodies import parse_json, validate
from service.http.examples import INVOCATIONS, TABLE
from service.http.openapi import reference
from service.http.routing import plain_router
from service.predictions import native
from service.predictions.cache import ServedModel
from service.predictions.handler import ScoringRequest, handler_of
from service.predictions.json_input import PredictionInputs
from service.predictions.outputs import CSV, JSON, encode_response
from service.predictions.schemas import Cell, FileQuery, PredictionOptions, PredictionRead
from service.registry.routes import Reference

RowsOrColumns = list[dict[str, Cell] | list[Cell] | Cell] | dict[str, list[Cell] | Cell]

inference_router = plain_router("", "compatible protocols")


class InvocationParams(PredictionOptions, extra="forbid", frozen=True):
    """The options of /predict, as an invocation's `params`."""


class DataframeSplit(BaseModel):
    """A table in pandas' `split` orientation: the columns' names, and the rows as lists."""

    columns: list[str] | None = None
    data: list[Annotated[list[Cell], SkipValidation]]


class Invocation(BaseModel, extra="forbid"):
    """A request in one of four layouts. Rows without names hold the model's inputs in order."""

    dataframe_split: DataframeSplit | None = None
    dataframe_records: Annotated[list[dict[str, Cell]] | None, SkipValidation] = None
    instances: Annotated[RowsOrColumns | None, SkipValidation] = None
    inputs: Annotated[RowsOrColumns | None, SkipValidation] = None
    params: InvocationParams | None = Field(default=None, description="The options of /predict")

    @model_validator(mode="after")
    def _require_one_layout(self) -> Self:
        if len(self.layouts()) != 1:
            raise ValueError("give one of dataframe_split, dataframe_records, instances and inputs")
        return self

    def layouts(self) -> list[Any]:
        """The rows or columns in each layout that the request uses."""
        split_rows = self.dataframe_split.data if self.dataframe_split else None
        layouts = (split_rows, self.dataframe_records, self.instances, self.inputs)
        return [layout for layout in layouts if layout is not None]


@inference_router.post(
    "/models/{ref}/invocations",
    summary="Predict, by MLflow's scoring protocol",
    response_model=PredictionRead,
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                JSON: {"schema": reference(Invocation), "examples": INVOCATIONS},
                CSV: {"schema": {"type": "string"}, "example": TABLE},
            },
        }
    },
)
async def invoke(request: Request, ref: Reference) -> Response:
    handler = handler_of(request)
    if request.headers.get("content-type", "").startswith((CSV, "application/csv")):
        parse = partial(native.parse_file, JSON, FileQuery(model=ref))
        return await handler.handle_file(request, parse)
    return await handler.handle_request(request, partial(_parse_body, ref))


def _parse_body(ref: str, body: bytes) -> ScoringRequest:
    invocation = validate(Invocation, parse_json(body))
    options = invocation.params or PredictionOptions()
    read_inputs = partial(_read_inputs, invocation, options.id_column)
    return ScoringRequest(ref, options, read_inputs, partial(encode_response, media_type=JSON))


def _read_inputs(
    invocation: Invocation, id_column: str | None, model: ServedModel
) -> PredictionInputs:
    (data,) = invocation.layouts()
    if isinstance(data, dict):
        columns = {name: _as_list(values) for name, values in data.items()}
        return model.json_reader.read(None, columns, id_column)
    if invocation.dataframe_split and invocation.dataframe_split.columns:
        names = invocation.dataframe_split.columns
    else:
        names = [column.name for column in model.predictor.manifest.preprocessor.inputs]
    # Anything but a list is left for the reader to refuse.
    if isinstance(data, list):
        data = [_as_record(row, names) for row in data]
    return model.json_reader.read(data, None, id_column)


def _as_record(row: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(row, dict):
        return row
    cells = _as_list(row)
    if len(cells) != len(names):
        raise InvalidInputError(
            "invalid_request",
            f"A row has {len(cells)} values, for the {len(names)} columns {quote_names(names)}.",
        )
    return dict(zip(names, cells, strict=True))


def _as_list(values: Any) -> list[Any]:
    """MLflow lets a single value stand for a list of one."""
    return values if isinstance(values, list) else [values]
