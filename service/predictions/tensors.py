"""The Open Inference Protocol's messages, and the conversion of its tensors to columns."""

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
    """A tensor's name, type and shape, in which -1 stands for any length."""

    name: str
    datatype: Datatype
    shape: list[int]


class BinaryData(BaseModel):
    """The parameters of an input whose data follows the JSON as raw bytes."""

    binary_data_size: int | None = Field(default=None, ge=0)


class InputTensor(TensorMetadata):
    """An input tensor, which is one column: of shape [rows] or [rows, 1]."""

    parameters: BinaryData | None = None
    data: Annotated[list[Cell | list[Cell]] | None, SkipValidation] = None


class RequestedOutput(BaseModel):
    """An output that the client asks for."""

    name: str


class InferRequest(BaseModel):
    """An inference request, with one input tensor for each column."""

    id: str | None = None
    parameters: PredictionOptions | None = Field(
        default=None, description="The options of /predict"
    )
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None


class OutputTensor(TensorMetadata):
    """One output, with its data flattened in row-major order."""

    data: list[Cell]


class InferResponse(BaseModel):
    """An inference response, with one tensor for each output."""

    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] = Field(description="The model's id, and any warnings as JSON")
    outputs: list[OutputTensor]


def as_columns(inputs: list[InputTensor], binary: bytes) -> dict[str, list[Any]]:
    """The input tensors as lists of values by name.

    `binary` is the part of the body after the JSON. Under Triton's extension, it holds the data of
    the binary tensors, one after another.
    """
    columns: dict[str, list[Any]] = {}
    offset = 0
    for tensor in inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            values = _from_json(tensor)
        else:
            values = _from_binary(tensor, binary[offset : offset + size])
            offset += size
        rows = len(values)
        if tensor.shape not in ([rows], [rows, 1]):
            raise _invalid_tensor(tensor, f"must be one column, of shape [{rows}] or [{rows}, 1]")
        if tensor.name in columns:
            raise _invalid_tensor(tensor, "is given twice")
        columns[tensor.name] = values
    return columns


def _from_json(tensor: InputTensor) -> list[Any]:
    data: Any = tensor.data
    if not isinstance(data, list):
        raise _invalid_tensor(tensor, "has no list of data")
    if not data or not isinstance(data[0], list):
        return data
    # Nested data has one list a row. A row of any other form is refused later, with its number.
    return [row[0] if isinstance(row, list) and len(row) == 1 else row for row in data]


def _from_binary(tensor: InputTensor, content: bytes) -> list[Any]:
    try:
        if tensor.datatype == "BYTES":
            return list(_decode_strings(content))
        dtype = tensor.datatype.lower().replace("fp", "float")
        numbers = np.frombuffer(content, dtype)
    except (ValueError, struct.error):
        raise _invalid_tensor(tensor, f"is not whole {tensor.datatype} data") from None
    values: list[Any] = numbers.tolist()
    if np.isfinite(numbers).all():
        return values
    return [_as_json_value(value) for value in values]


def _as_json_value(number: float) -> float | str | None:
    """NaN means missing. Infinity becomes text, which the reader refuses with the row's number."""
    if math.isnan(number):
        return None
    if math.isinf(number):
        return str(number)
    return number


def _decode_strings(content: bytes) -> Iterator[str]:
    """The strings of a BYTES tensor. Each is UTF-8, after its length in 4 little-endian bytes."""
    offset = 0
    while offset < len(content):
        (length,) = struct.unpack_from("<I", content, offset)
        (encoded,) = struct.unpack_from(f"{length}s", content, offset + 4)
        yield encoded.decode()
        offset += 4 + length


def _invalid_tensor(tensor: InputTensor, fault: str) -> InvalidInputError:
    return InvalidInputError("invalid_request", f"The input {quote_names([tensor.name])} {fault}.")
