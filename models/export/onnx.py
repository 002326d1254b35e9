"""A model as an ONNX graph that takes raw columns, with the preprocessing inside.

Each feature encoder adds its own nodes. torch traces the rest: the network's forward pass, the
inverse link and the inverse of the target transform.
"""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from models.data.schema import Column, Label
from models.predictor import Predictor

OPSET = 18
ML_OPSET = 2
# Keeps the graph's own names apart from the columns'.
PREFIX = "gradfit::"
_LABEL_TYPES: dict[type, str] = {bool: "bool", int: "int64", float: "float64", str: "object"}


def export_onnx(predictor: Predictor) -> bytes:
    """The serialised graph, with one input for each column."""
    preprocessor = predictor.manifest.preprocessor
    graph = _GraphBuilder(preprocessor.inputs)
    features = preprocessor.to_onnx(graph)
    model = _trace(predictor)
    traced = model.graph

    padding = graph.node("ConstantOfShape", graph.node("Shape", preprocessor.inputs[0].name))
    numbers = [graph.stack([graph.cast(padding, np.float64)])]
    if features.numbers:
        numbers.append(features.numbers)
    graph.node("Concat", *numbers, axis=1, output=traced.input[0].name)
    codes = graph.stack([graph.cast(padding, np.int64), *features.codes])
    graph.node("Identity", codes, output=traced.input[1].name)
    graph.nodes += traced.node
    outputs = graph.add_outputs(traced.output[0].name, predictor.manifest.target.classes)

    inputs = [_input(column) for column in preprocessor.inputs]
    whole = helper.make_graph(graph.nodes, "gradfit", inputs, outputs, traced.initializer)
    model.graph.CopyFrom(whole)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", ML_OPSET))
    return bytes(model.SerializeToString())


def _input(column: Column) -> onnx.ValueInfoProto:
    is_numeric = column.type in ("number", "datetime")
    element_type = TensorProto.DOUBLE if is_numeric else TensorProto.STRING
    return helper.make_tensor_value_info(column.name, element_type, ["rows"])


class _FeaturesToPredictions(nn.Module):
    """The part of a predictor that comes after its preprocessor."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.network = predictor.network
        self._manifest = predictor.manifest

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        # Both have a first column of padding, since a tensor without columns cannot be traced.
        outputs = self.network(numbers[:, 1:].to(self.network.dtype), codes[:, 1:]).double()
        y_pred = self._manifest.target.transform.inverse(self._manifest.loss.inverse_link(outputs))
        if self._manifest.spec.model.non_negative:
            return torch.maximum(y_pred, y_pred.new_zeros(1))
        return y_pred


def _trace(predictor: Predictor) -> onnx.ModelProto:
    preprocessor = predictor.manifest.preprocessor
    numbers = torch.zeros(3, 1 + len(preprocessor.numeric_features), dtype=torch.float64)
    codes = torch.zeros(3, 1 + len(preprocessor.vocabularies), dtype=torch.int64)
    any_rows = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _FeaturesToPredictions(predictor).eval(),
            (numbers, codes),
            dynamic_shapes=(any_rows, any_rows),
            opset_version=OPSET,
            # The optimizer would drop a factor within 1e-5 of 1, or a term near 0.
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = onnx.compose.add_prefix(program.model_proto, PREFIX)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold the server's paths
    return model


class _GraphBuilder:
    """The `OnnxGraph` that encoders add their nodes to."""

    def __init__(self, inputs: Sequence[Column]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._columns = {column.name: column for column in inputs}

    def column(self, name: str) -> Column:
        return self._columns[name]

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{PREFIX}added_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: NDArray[Any]) -> str:
        return self.node("Constant", value=numpy_helper.from_array(values))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def stack(self, vectors: Sequence[str]) -> str:
        axis = self.constant(np.array([1]))
        columns = [self.node("Unsqueeze", vector, axis) for vector in vectors]
        return self.node("Concat", *columns, axis=1)

    def add_outputs(self, y_pred: str, classes: list[Label] | None) -> list[onnx.ValueInfoProto]:
        """Give the graph its `predictions`, and a classifier's its `probabilities` too."""
        predictions = self._unused_name("predictions")
        if classes is None:
            self.node("Squeeze", y_pred, self.constant(np.array([1])), output=predictions)
            return [helper.make_tensor_value_info(predictions, TensorProto.DOUBLE, ["rows"])]
        labels = np.array(classes, dtype=_LABEL_TYPES[type(classes[0])])
        most_likely = self.node("ArgMax", y_pred, axis=1, keepdims=0)
        self.node("Gather", self.constant(labels), most_likely, output=predictions)
        probabilities = self.node("Identity", y_pred, output=self._unused_name("probabilities"))
        label_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
        return [
            helper.make_tensor_value_info(predictions, label_type, ["rows"]),
            helper.make_tensor_value_info(
                probabilities, TensorProto.DOUBLE, ["rows", len(classes)]
            ),
        ]

    def _unused_name(self, name: str) -> str:
        while name in self._columns:
            name += "_"
        return name
