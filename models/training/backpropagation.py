"""A forward pass, with the way back from a slope at its outputs to the gradient of the weights.

Autograd serves any network. For the two simplest it takes about as long to record and replay a
small step as to compute it, so their way back is written out.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from models.linear import design
from models.networks import Linear, Mlp, Network
from models.rows import Rows

Backward = Callable[[Tensor], Tensor]
Forward = Callable[[Rows], tuple[Tensor, Backward]]

_aten = torch.ops.aten
# The slope before an activation, from the slope after it and the activation's result.
_SLOPES: dict[type[nn.Module], Callable[[Tensor, Tensor], Tensor]] = {
    nn.ReLU: lambda slope, result: _aten.threshold_backward.default(slope, result, 0),
    nn.Tanh: _aten.tanh_backward.default,
    nn.Sigmoid: _aten.sigmoid_backward.default,
    nn.Identity: lambda slope, _: slope,
}


def differentiable(network: Network) -> Forward:
    if isinstance(network, Linear):
        return _linear(network)
    if isinstance(network, Mlp) and type(network.activation) in _SLOPES and not network.dropout.p:
        return _layered(network)
    return by_autograd(network)


def by_autograd(network: Network) -> Forward:
    parameters = list(network.parameters())

    def forward(rows: Rows) -> tuple[Tensor, Backward]:
        outputs = network.forward(rows.numbers, rows.codes)

        def backward(slope: Tensor) -> Tensor:
            # As a scalar: handing torch the slope itself makes it import sympy to check a shape.
            parts = torch.autograd.grad((outputs * slope).sum(), parameters, materialize_grads=True)
            return torch.cat([part.reshape(-1) for part in parts])

        return outputs.detach(), backward

    return forward


def _linear(network: Linear) -> Forward:
    weight, intercept = network.weight.detach(), network.intercept.detach()
    size = sum(parameter.numel() for parameter in network.parameters())

    def forward(rows: Rows) -> tuple[Tensor, Backward]:
        outputs = design.affine(rows.numbers, rows.codes, weight, intercept)
        return outputs, lambda slope: design.transposed_times(rows, slope).view(-1)[:size]

    return forward


def _layered(network: Mlp) -> Forward:
    first, activate = _linear(network.first), network.activation.forward
    slope_before = _SLOPES[type(network.activation)]
    parameters = [parameter.detach() for parameter in network.rest.parameters()]
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))

    def forward(rows: Rows) -> tuple[Tensor, Backward]:
        (outputs, through_first), inputs = first(rows), []
        for weight, bias in layers:
            inputs.append(activate(outputs))
            outputs = nn.functional.linear(inputs[-1], weight, bias)

        def backward(slope: Tensor) -> Tensor:
            parts: list[Tensor] = []
            for (weight, _), given in zip(layers[::-1], inputs[::-1], strict=True):
                parts[:0] = slope.t().mm(given).view(-1), slope.sum(0)
                slope = slope_before(slope.mm(weight), given)
            return torch.cat([through_first(slope), *parts])

        return outputs, backward

    return forward
