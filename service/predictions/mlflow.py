"""MLflow's scoring protocol."""

from functools import partial
from typing import Annotated, Any, Self

from fastapi import Request, Response
from pydantic import BaseModel, Field, SkipValidation, model_validator

from models.errors import InvalidInputError, quote_names
from service.http.bodies import parse_json, validate
from service.http.examples import INVOCATIONS, TABLE
from service.http.openapi import reference
from service.http.routing import context_of, feature_router
from service.predictions import native
from service.predictions.cache import ServedModel
from service.predictions.handler import Question, answer_body, answer_file
from service.predictions.json_input import Input
from service.predictions.outputs import CSV, JSON, write_reply
from service.predictions.schemas import Cell, FileQuery, Options, PredictionRead
from service.registry.routes import Reference

Table = list[dict[str, Cell] | list[Cell] | Cell] | dict[str, list[Cell] | Cell]

router = feature_router("", "compatible protocols")


class Parameters(Options, extra="forbid", frozen=True):
    pass


class Split(BaseModel):
    columns: list[str] | None = None
    data: list[Annotated[list[Cell], SkipValidation]]


class Invocation(BaseModel, extra="forbid"):
    """One of the four layouts. Rows without names hold the model's inputs in their order."""

    dataframe_split: Split | None = None
    dataframe_records: Annotated[list[dict[str, Cell]] | None, SkipValidation] = None
    instances: Annotated[Table | None, SkipValidation] = None
    inputs: Annotated[Table | None, SkipValidation] = None
    params: Parameters | None = Field(default=None, description="The options of /predict")

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        layouts = (self.dataframe_split, self.dataframe_records, self.instances, self.inputs)
        if sum(layout is not None for layout in layouts) != 1:
            raise ValueError("give one of dataframe_split, dataframe_records, instances and inputs")
        return self


@router.post(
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
    context = await context_of(request)
    if request.headers.get("content-type", "").startswith((CSV, "application/csv")):
        return await answer_file(
            context, request, partial(native.parse_file, JSON, FileQuery(model=ref))
        )
    return await answer_body(context, request, partial(_parse, ref))


def _parse(ref: str, body: bytes) -> Question:
    request = validate(Invocation, parse_json(body))
    options, split = request.params or Options(), request.dataframe_split
    layouts = (split and split.data, request.dataframe_records, request.instances, request.inputs)
    data: Any = next((layout for layout in layouts if layout is not None), None)

    def read(model: ServedModel) -> Input:
        if isinstance(data, dict):
            columns = {name: v if isinstance(v, list) else [v] for name, v in data.items()}
            return model.json_reader.read(None, columns, options.id_column)
        inputs = [column.name for column in model.predictor.manifest.encoder.inputs]
        names = (split and split.columns) or inputs
        rows = [_named(row, names) for row in data] if isinstance(data, list) else data
        return model.json_reader.read(rows, None, options.id_column)

    return Question(ref, options, read, partial(write_reply, media_type=JSON))


def _named(row: Any, names: list[str]) -> Any:
    if isinstance(row, dict):
        return row
    cells = row if isinstance(row, list) else [row]
    if len(cells) != len(names):
        raise InvalidInputError(
            "invalid_request",
            f"A row has {len(cells)} values, for the {len(names)} columns {quote_names(names)}.",
        )
    return dict(zip(names, cells, strict=True))
