"""A model as an ONNX graph that takes raw columns, with the preprocessing inside.

torch traces the arithmetic, the network's own forward pass included. Text has no place in torch,
so the nodes that look levels and labels up are added around its graph.
"""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from models.cells import Level
from models.columns import Column
from models.encoder import LevelFeature
from models.predictor import Predictor
from models.target import Label

OPSET, ML_OPSET = 18, 2
SECONDS_A_DAY = 86_400
# Keeps the graph's own names clear of the columns'.
INNER = "gradfit::"
_LABEL_TYPES: dict[type, str] = {bool: "bool", int: "int64", float: "float64", str: "object"}


class _Arithmetic(nn.Module):
    """Numbers, dates in seconds and looked-up codes in; responses out."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.network, self._predictor = predictor.network, predictor
        self._encoder = predictor.manifest.encoder

    def forward(self, raw: Tensor, codes: Tensor) -> Tensor:
        encoder, manifest = self._encoder, self._predictor.manifest
        # Both have a spare first column, since a tensor without columns cannot be traced.
        raw, codes = raw[:, 1:], codes[:, 1:]
        by_name = {column.name: column for column in encoder.inputs}
        columns = [by_name[feature.column] for feature in encoder.numbers]
        missing = raw.isnan()
        markers = [column.notation.missing_numbers for column in columns]
        for position in range(max(map(len, markers), default=0)):
            marker = [own[position] if position < len(own) else np.nan for own in markers]
            missing = missing | (raw == _doubles(marker))
        per_unit = _doubles([SECONDS_A_DAY if c.type == "datetime" else 1 for c in columns])
        fill, centre, scale = map(_doubles, encoder.fill_centre_scale)
        numbers = (torch.where(missing, fill, raw / per_unit) - centre) / scale
        if encoder.flagged:
            numbers = torch.cat([numbers, missing[:, encoder.flagged].double()], 1)
        if any(feature.part for feature in encoder.categories):
            codes = self._with_date_parts(codes, raw, [column.name for column in columns])

        outputs = self.network.predict(
            numbers.to(next(self.network.parameters()).dtype), codes
        ).double()
        responses = manifest.loss.response(outputs)
        return responses * _doubles([manifest.target.scale]) + _doubles([manifest.target.shift])

    def _with_date_parts(self, codes: Tensor, raw: Tensor, names: list[str]) -> Tensor:
        encoder, columns = self._encoder, []
        for index, feature in enumerate(encoder.categories):
            if feature.part is None:
                columns.append(codes[:, index])
                continue
            seconds, start = raw[:, names.index(feature.column)], encoder.level_ranges[index].start
            known = [feature.code_of.get(level) for level in (*range(24), None)]
            table = torch.tensor(
                [encoder.levels if code is None else start + code for code in known]
            )
            part = _date_part(torch.where(seconds.isnan(), 0, seconds), feature.part)
            columns.append(table[torch.where(seconds.isnan(), 24, part)])
        return torch.stack(columns, 1)


def _doubles(values: Sequence[float] | np.typing.NDArray[np.float64]) -> Tensor:
    """Python numbers would be exported in single precision."""
    return torch.tensor(list(values), dtype=torch.float64)


def _date_part(seconds: Tensor, part: str) -> Tensor:
    # Hours since 1 March of the year 0, from which leap days fall at the ends of years.
    hours = (seconds / _doubles([3600])).floor().long() + 719_468 * 24
    days = hours // 24
    if part != "month":
        return hours % 24 if part == "hour" else (days + 2) % 7 + 1
    of_century = (4 * days + 3) % 146_097 // 4
    of_year = (4 * of_century + 3) % 1461 // 4
    return ((5 * of_year + 2) // 153 + 2) % 12 + 1


def export_onnx(predictor: Predictor) -> bytes:
    encoder, classes = predictor.manifest.encoder, predictor.manifest.target.classes
    model = _trace(predictor)
    traced, graph = model.graph, _Graph([column.name for column in encoder.inputs])
    by_name = {column.name: column for column in encoder.inputs}

    is_text = {c.name: c.type not in ("number", "datetime") for c in encoder.inputs}
    first = encoder.inputs[0].name
    spare = graph.node("ConstantOfShape", graph.node("Shape", first))
    spare_code = graph.node("Cast", spare, to=TensorProto.INT64)
    codes = [
        spare_code if f.part else graph.look_up(f, by_name[f.column], own.start, encoder.levels)
        for f, own in zip(encoder.categories, encoder.level_ranges, strict=True)
    ]
    numbers = [
        graph.node("Cast", spare, to=TensorProto.DOUBLE),
        *(f.column for f in encoder.numbers),
    ]
    graph.stack(numbers, traced.input[0].name)
    graph.stack([spare_code, *codes], traced.input[1].name)
    graph.nodes += traced.node
    outputs = graph.answer(traced.output[0].name, classes)

    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.STRING if text else TensorProto.DOUBLE, ["rows"]
        )
        for name, text in is_text.items()
    ]
    whole = helper.make_graph(graph.nodes, "gradfit", inputs, outputs, traced.initializer)
    model.graph.CopyFrom(whole)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", ML_OPSET))
    return bytes(model.SerializeToString())


def _trace(predictor: Predictor) -> onnx.ModelProto:
    encoder = predictor.manifest.encoder
    raw = torch.zeros(3, 1 + len(encoder.numbers), dtype=torch.float64)
    codes = torch.zeros(3, 1 + len(encoder.categories), dtype=torch.int64)
    rows = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Arithmetic(predictor).eval(),
            (raw, codes),
            dynamic_shapes=(rows, rows),
            opset_version=OPSET,
            # Its rewrites take a factor within 1e-5 of 1, or a term near 0, for no operation.
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = onnx.compose.add_prefix(program.model_proto, INNER)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the server's paths in them
    return model


class _Graph:
    def __init__(self, columns: list[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._columns = columns

    def node(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{INNER}added_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, values: np.typing.NDArray[Any]) -> str:
        return self.node("Constant", value=numpy_helper.from_array(values))

    def stack(self, columns: list[str], output: str) -> None:
        axis = self.constant(np.array([1]))
        self.node(
            "Concat", *(self.node("Unsqueeze", c, axis) for c in columns), output=output, axis=1
        )

    def look_up(self, feature: LevelFeature, column: Column, start: int, no_level: int) -> str:
        table = {
            spelling: start + code
            for level, code in feature.code_of.items()
            for spelling in _spellings(level, column)
        }
        return self.node(
            "LabelEncoder",
            feature.column,
            domain="ai.onnx.ml",
            keys_strings=list(table),
            values_int64s=list(table.values()),
            default_int64=no_level,
        )

    def answer(self, responses: str, classes: list[Label] | None) -> list[onnx.ValueInfoProto]:
        predictions, probabilities = map(self._free_name, ("predictions", "probabilities"))
        if classes is None:
            self.node("Squeeze", responses, self.constant(np.array([1])), output=predictions)
            return [helper.make_tensor_value_info(predictions, TensorProto.DOUBLE, ["rows"])]
        labels = np.array(classes, dtype=_LABEL_TYPES[type(classes[0])])
        best = self.node("ArgMax", responses, axis=1, keepdims=0)
        self.node("Gather", self.constant(labels), best, output=predictions)
        self.node("Identity", responses, output=probabilities)
        label_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
        return [
            helper.make_tensor_value_info(predictions, label_type, ["rows"]),
            helper.make_tensor_value_info(
                probabilities, TensorProto.DOUBLE, ["rows", len(classes)]
            ),
        ]

    def _free_name(self, name: str) -> str:
        return self._free_name(f"{name}_") if name in self._columns else name


def _spellings(level: Level, column: Column) -> list[str]:
    if level is None:
        return ["", *column.notation.missing]
    if not isinstance(level, bool):
        return [str(level)]
    words = {str(level), (column.notation.booleans or ("0", "1"))[level], "01"[level]}
    return sorted({form for w in words for form in (w, w.lower(), w.upper(), w.title())})
