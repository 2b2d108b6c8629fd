"""The row-by-row parts of a transformer. The residual stream stays in fp32, whatever the weights' precision."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from cape_spark.backbone.row_kernels import SPARSE_MULTIPLE, normalise_rows, relu_product

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
    "swish": partial(functional.silu, inplace=True),
}
CACHED_BYTES = 2**20
"""About what a core's own cache holds."""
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
        if self.packed:
            return torch.ops.mkldnn._linear_pointwise.default(inputs, self.weight, self.bias, "none", [], "")
        return functional.linear(inputs.to(self.dtype), self.weight, self.bias)


class Logits:
    """An output layer. Its results are fp32, since 16 bits would round close candidates together."""

    def __init__(self, weight: Tensor) -> None:
        self.count = len(weight)
        self.linear = Linear(weight.float()) if weight.is_cpu or weight.dtype == torch.float32 else None
        if self.linear is None:
            # cuBLAS is several times slower on a ragged edge.
            self.aligned = functional.pad(weight, (0, 0, 0, -self.count % ALIGNMENT)).T

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.linear:
            return self.linear(inputs.float())
        return torch.mm(inputs.to(self.aligned.dtype), self.aligned, out_dtype=torch.float32)[:, : self.count]


class ReluLinear:
    """A ReLU and the product after it, skipping the zeros. It pays while the weight stays in the cache."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.T.contiguous().numpy()

    @staticmethod
    def suits(weight: Tensor) -> bool:
        aligned = not any(side % SPARSE_MULTIPLE for side in weight.shape)
        return is_cpu_fp32(weight) and aligned and weight.nbytes <= CACHED_BYTES

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = torch.empty(len(inputs), self.weight.shape[1])
        relu_product(inputs.numpy(), self.weight, outputs.numpy())
        return outputs


def feed_forward(
    activation: str, activated: Linear, gated: Linear | None, weight: Tensor, bias: Tensor | None = None
) -> Callable[[Tensor], Tensor]:
    """`weight` and `bias` are those of the last product."""
    if activation == "relu" and gated is None and bias is None and ReluLinear.suits(weight):
        sparse = ReluLinear(weight)
        return lambda inputs: sparse(activated(inputs))
    activate, output = ACTIVATIONS[activation], Linear(weight, bias)
    if gated is None:
        return lambda inputs: output(activate(activated(inputs)))
    return lambda inputs: output(activate(activated(inputs)).mul_(gated(inputs)))


def normalise(hidden: Tensor, epsilon: float) -> Tensor:
    """RMS norm of [rows, width], without its gain, which lives in the next product."""
    if not is_cpu_fp32(hidden):
        return functional.rms_norm(hidden, hidden.shape[-1:], eps=epsilon)
    normalised = torch.empty_like(hidden)
    normalise_rows(hidden.numpy(), epsilon, normalised.numpy())
    return normalised


def project_tokens(projection: Linear, embedding: Tensor, tokens: Tensor, epsilon: float) -> Tensor:
    """The first layer's projection. It depends on the token alone, and a pass's rows have few distinct ones."""
    distinct, repeats = tokens.unique(return_inverse=True)
    return projection(normalise(embedding[distinct].float(), epsilon)).index_select(0, repeats)
