"""The weights of a transformer's parts. The residual stream stays in fp32, whatever their precision."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cape_spark.backbone.kernels.cpu_relu import SIDE_MULTIPLE

ALIGNMENT = 64
CACHED_BYTES = 2**20
"""About what a core's own cache holds."""


def is_cpu_fp32(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


class Linear:
    """`inputs @ weight.T + bias`. On a CPU it uses oneDNN with packed weights, up to twice as fast as the default.

    An `exact` product sums in fp32 and gives fp32, so it neither rounds nor overflows its results.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, exact: bool = False) -> None:
        self.dtype = torch.float32 if exact and weight.is_cpu else dtype  # only a GPU has a product of mixed types
        self.weight, self.bias = weight.to(self.dtype), None if bias is None else bias.to(self.dtype)
        self.widens = exact and self.dtype != torch.float32
        self.packed = is_cpu_fp32(self.weight) and torch.backends.mkldnn.is_available()
        is_small = self.weight.nbytes <= CACHED_BYTES and not any(side % SIDE_MULTIPLE for side in weight.shape)
        # For `add_relu_product`, which pays while the weight stays in the cache.
        self.by_input = self.weight.T.contiguous().numpy() if self.packed and is_small and bias is None else None
        if self.packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, None)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype)
        if self.packed:
            product = torch.ops.mkldnn._linear_pointwise.default
            return product(_rounded(inputs), self.weight, self.bias, "none", [], "")[: len(inputs)]
        if self.widens:
            outputs = torch.mm(inputs, self.weight.T, out_dtype=torch.float32)
            return outputs if self.bias is None else outputs.add_(self.bias)
        return functional.linear(inputs, self.weight, self.bias)


def _round_rows(rows: int) -> int:
    """oneDNN compiles for some milliseconds on each new shape, so products take one of 16 heights an octave."""
    return rows + -rows % (1 << max(3, rows.bit_length() - 5))


def _rounded(matrix: Tensor) -> Tensor:
    (rows, width), rounded = matrix.shape, _round_rows(len(matrix))
    room = matrix.untyped_storage().nbytes() // matrix.itemsize - matrix.storage_offset()
    if matrix.is_contiguous() and room >= rounded * width:
        return matrix.as_strided((rounded, width), (width, 1))
    return functional.pad(matrix, (0, 0, 0, rounded - rows))


def new_rows(rows: int, width: int) -> Tensor:
    """An empty fp32 matrix on the CPU, with room after it so that `Linear` can round it up without a copy."""
    return torch.empty(_round_rows(rows), width)[:rows]


class Logits:
    """An output layer. Its results are fp32, since 16 bits would round close candidates together.

    Columns of -inf may follow the real ones.
    """

    def __init__(self, weight: Tensor) -> None:
        # cuBLAS is several times slower on a ragged edge.
        self.count, self.padding = len(weight), 0 if weight.is_cpu else -len(weight) % ALIGNMENT
        aligned = functional.pad(weight, (0, 0, 0, self.padding)) if self.padding else weight
        self.linear = Linear(aligned, None, weight.dtype, exact=True)

    def __call__(self, inputs: Tensor) -> Tensor:
        logits = self.linear(inputs)
        if self.padding:
            logits[:, self.count :].fill_(-torch.inf)
        return logits


@dataclass(frozen=True)
class Heads:
    """Attention's weights. Each norm's gain lives in the product after it, here and in `FeedForward`."""

    projections: Linear
    """The queries, and then the keys and values if the rows have their own."""
    output: Linear
    epsilon: float
    gains: Tensor | None = None
    """fp32 [query heads + key heads, size]: those of Qwen3's norm over each head."""


@dataclass(frozen=True)
class FeedForward:
    activation: str
    activated: Linear
    gated: Linear | None
    output: Linear
    epsilon: float


@dataclass(frozen=True)
class Block:
    heads: Heads
    feed_forward: FeedForward
