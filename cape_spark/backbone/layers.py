"""The row-by-row parts of a transformer. The residual stream stays in fp32, whatever the weights' precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
    "swish": partial(functional.silu, inplace=True),
}


class Linear:
    """`inputs @ weight.T + bias`. On a CPU it uses oneDNN with packed weights, up to twice as fast as the default."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.dtype, self.bias = weight.dtype, bias
        self.packed = weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, None) if self.packed else weight

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.packed:
            return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return functional.linear(inputs.to(self.dtype), self.weight, self.bias)


def normalise(hidden: Tensor, epsilon: float) -> Tensor:
    """RMS norm without its gain, which lives in the next product."""
    return functional.rms_norm(hidden, hidden.shape[-1:], eps=epsilon)


@dataclass(frozen=True)
class FeedForward:
    activation: str
    activated: Linear
    gated: Linear | None
    output: Linear

    def __call__(self, inputs: Tensor) -> Tensor:
        inner = ACTIVATIONS[self.activation](self.activated(inputs))
        return self.output(inner.mul_(self.gated(inputs)) if self.gated else inner)
