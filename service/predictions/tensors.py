"""The Open Inference Protocol's messages, and its tensors as columns."""

import math
import struct
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, SkipValidation

from models.errors import InvalidInputError, quote_names
from service.predictions.schemas import Cell, PredictionOptions

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class BinaryData(BaseModel):
    binary_data_size: int | None = Field(default=None, ge=0)


class InputTensor(TensorMetadata):
    """One column, of shape [rows] or [rows, 1]."""

    parameters: BinaryData | None = None
    data: Annotated[list[Cell | list[Cell]] | None, SkipValidation] = None


class RequestedOutput(BaseModel):
    name: str


class InferRequest(BaseModel):
    id: str | None = None
    parameters: PredictionOptions | None = Field(
        default=None, description="The options of /predict"
    )
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None


class OutputTensor(TensorMetadata):
    data: list[Cell]


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] = Field(description="The model's id, and any warnings as JSON")
    outputs: list[OutputTensor]


def as_columns(inputs: list[InputTensor], binary: bytes) -> dict[str, list[Any]]:
    """`binary` is what follows the JSON, under Triton's extension for binary tensors."""
    columns: dict[str, list[Any]] = {}
    start = 0
    for tensor in inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        values = (
            _from_json(tensor)
            if size is None
            else _from_binary(tensor, binary[start : start + size])
        )
        start += size or 0
        if tensor.shape not in ([len(values)], [len(values), 1]):
            wanted = f"must be one column, of shape [{len(values)}] or [{len(values)}, 1]"
            raise _misshapen(tensor, wanted)
        if columns.setdefault(tensor.name, values) is not values:
            raise _misshapen(tensor, "is given twice")
    return columns


def _from_json(tensor: InputTensor) -> list[Any]:
    data: Any = tensor.data
    if not isinstance(data, list):
        raise _misshapen(tensor, "has no list of data")
    is_nested = bool(data) and isinstance(data[0], list)
    return (
        [row[0] if isinstance(row, list) and len(row) == 1 else row for row in data]
        if is_nested
        else data
    )


def _from_binary(tensor: InputTensor, content: bytes) -> list[Any]:
    try:
        if tensor.datatype == "BYTES":
            return list(_strings(content))
        numbers = np.frombuffer(content, tensor.datatype.lower().replace("fp", "float"))
    except (ValueError, struct.error):
        raise _misshapen(tensor, f"is not whole {tensor.datatype} data") from None
    values: list[Any] = numbers.tolist()
    if np.isfinite(numbers).all():
        return values
    # NaN is a tensor's only way to say missing. Infinity goes on as text, to be refused by row.
    return [v if math.isfinite(v) else None if math.isnan(v) else str(v) for v in values]


def _strings(content: bytes) -> Iterator[str]:
    """Each is UTF-8, after its length in four little-endian bytes."""
    start = 0
    while start < len(content):
        (length,) = struct.unpack_from("<I", content, start)
        yield struct.unpack_from(f"{length}s", content, start + 4)[0].decode()
        start += 4 + length


def _misshapen(tensor: InputTensor, fault: str) -> InvalidInputError:
    return InvalidInputError("invalid_request", f"The input {quote_names([tensor.name])} {fault}.")
