"""The row-by-row parts of a transformer. The residual stream stays in fp32, whatever the weights' precision."""

from collections.abc import Callable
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
ALIGNMENT = 64


def is_cpu_fp32(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


class Linear:
    """`inputs @ weight.T + bias`. On a CPU it uses oneDNN with packed weights, up to twice as fast as the default."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.dtype, self.bias = weight.dtype, bias
        self.packed = is_cpu_fp32(weight) and torch.backends.mkldnn.is_available()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, None) if self.packed else weight

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self.packed:
            return functional.linear(inputs.to(self.dtype), self.weight, self.bias)
        (rows, width), rounded = inputs.shape, _round_rows(len(inputs))
        room = inputs.untyped_storage().nbytes() // inputs.itemsize - inputs.storage_offset()
        if inputs.is_contiguous() and room >= rounded * width:
            inputs = inputs.as_strided((rounded, width), (width, 1))
        else:
            inputs = functional.pad(inputs, (0, 0, 0, rounded - rows))
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self.weight, self.bias, "none", [], "")[:rows]


def _round_rows(rows: int) -> int:
    """oneDNN compiles for some milliseconds on each new shape, so products take one of 16 heights an octave."""
    return rows + -rows % (1 << max(3, rows.bit_length() - 5))


def new_rows(rows: int, width: int) -> Tensor:
    """An empty fp32 matrix on the CPU, with room after it so that `Linear` can round it up without a copy."""
    return torch.empty(_round_rows(rows), width)[:rows]


class Logits:
    """An output layer. Its results are fp32, since 16 bits would round close candidates together.

    Columns of -inf may follow the real ones.
    """

    def __init__(self, weight: Tensor) -> None:
        self.count = len(weight)
        self.linear = Linear(weight.float()) if weight.is_cpu or weight.dtype == torch.float32 else None
        if self.linear is None:
            # cuBLAS is several times slower on a ragged edge.
            self.aligned = functional.pad(weight, (0, 0, 0, -self.count % ALIGNMENT)).T

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.linear:
            return self.linear(inputs.float())
        logits = torch.mm(inputs.to(self.aligned.dtype), self.aligned, out_dtype=torch.float32)
        logits[:, self.count :] = -torch.inf
        return logits


def feed_forward(
    activation: str, activated: Linear, gated: Linear | None, weight: Tensor, bias: Tensor | None = None
) -> Callable[[Tensor], Tensor]:
    """`weight` and `bias` are those of the last product."""
    activate, output = ACTIVATIONS[activation], Linear(weight, bias)
    if gated is None:
        return lambda inputs: output(activate(activated(inputs)))
    return lambda inputs: output(activate(activated(inputs)).mul_(gated(inputs)))


def normalise(hidden: Tensor, epsilon: float) -> Tensor:
    """RMS norm of [rows, width], without its gain, which lives in the next product."""
    return functional.rms_norm(hidden, hidden.shape[-1:], eps=epsilon)


def project_tokens(projection: Linear, embedding: Tensor, tokens: Tensor, epsilon: float) -> Tensor:
    """The first layer's projection. It depends on the token alone, and a pass's rows have few distinct ones."""
    distinct, repeats = tokens.unique(return_inverse=True)
    return projection(normalise(embedding[distinct].float(), epsilon)).index_select(0, repeats)
