"""A forward pass, with the way back from a slope at its outputs to the gradient of the weights.

Autograd serves any network. For the two simplest it takes about as long to record and replay a
small step as to compute it, so their way back is written out.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from models.linear import design
from models.networks import Linear, Mlp, Network
from models.rows import Rows

Backward = Callable[[Tensor], Tensor]
"""Its result may be overwritten by the next call."""
Forward = Callable[[Rows], tuple[Tensor, Backward]]

_aten = torch.ops.aten
# Each activation; and what turns the slope after it, given its result, into the slope before it.
# Both work in place, so that a step's arrays stay in the processor's cache.
_IN_PLACE: dict[type[nn.Module], tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    nn.ReLU: (torch.relu_, partial(_aten.threshold_backward.grad_input, threshold=0)),
    nn.Tanh: (torch.tanh_, _aten.tanh_backward.grad_input),
    nn.Sigmoid: (torch.sigmoid_, _aten.sigmoid_backward.grad_input),
    nn.Identity: (lambda values: values, lambda slope, _, grad_input: slope),
}


def differentiable(network: Network) -> Forward:
    if isinstance(network, Linear):
        return _linear(network)
    if isinstance(network, Mlp) and type(network.activation) in _IN_PLACE and not network.dropout.p:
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
    activate, slope_before = _IN_PLACE[type(network.activation)]
    first, intercept, *rest = parameters = [own.detach() for own in network.parameters()]
    gradient = first.new_empty(sum(sizes := [own.numel() for own in parameters]))
    by_first = gradient[: sum(sizes[:2])].view(-1, len(intercept))
    by_rest = list(map(Tensor.view_as, torch.split(gradient, sizes)[2:], rest))
    layers = list(zip(rest[::2], rest[1::2], by_rest[::2], by_rest[1::2], strict=True))

    def forward(rows: Rows) -> tuple[Tensor, Backward]:
        outputs, inputs = design.affine(rows.numbers, rows.codes, first, intercept), []
        for weight, bias, _, _ in layers:
            inputs.append(activate(outputs))
            outputs = nn.functional.linear(outputs, weight, bias)

        def backward(slope: Tensor) -> Tensor:
            for (weight, _, by_weight, by_bias), given in zip(
                layers[::-1], inputs[::-1], strict=True
            ):
                torch.mm(slope.t(), given, out=by_weight)
                torch.sum(slope, 0, out=by_bias)
                slope = slope.mm(weight)
                slope_before(slope, given, grad_input=slope)
            design.transposed_times(rows, slope, out=by_first)
            return gradient

        return outputs, backward

    return forward
