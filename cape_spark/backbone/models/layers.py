"""The steps that models and the search are written in, in plain torch. `kernels/fused.py` has them for a GPU."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cape_spark.arrays import PAD
from cape_spark.backbone.kernels.cpu_relu import add_relu_product
from cape_spark.backbone.models.attention import (
    Attention,
    KernelAttention,
    MaskedAttention,
    Memory,
    Sight,
    suits_kernel,
)
from cape_spark.backbone.models.weights import FeedForward, Heads, Linear, new_rows
from cape_spark.catalog.trie import ENDED

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
    "swish": partial(functional.silu, inplace=True),
}


class Plan(NamedTuple):
    """What the layers of one pass share."""

    memory: Memory
    attention: Attention
    addresses: Tensor | None = None
    """Where the rows' keys and values go. Without them the rows only read."""
    rotations: Tensor | None = None
    """complex64 [rows, 1, size / 2]: how each pair of a head's values turns."""


class Nodes(NamedTuple):
    """The arrays of a `Trie` that lead from a node to its children."""

    first_child: Tensor
    code: Tensor
    first_item: Tensor

    def children(self, nodes: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Each node's children along a new last axis, and which of those places are real."""
        first, end = self.first_child[nodes][..., None], self.first_child[nodes + 1][..., None]
        children = first + torch.arange(most, dtype=torch.int32, device=nodes.device)
        return torch.minimum(children, end - 1), children < end


class Layers:
    """A step that returns the residual stream, `hidden`, may have overwritten the one that it was given."""

    def memory(self, shape: tuple[int, ...], like: Tensor, opening: Memory | None = None) -> Memory:
        """Of the type and on the device of `like`. Each owner's first places are those of `opening`."""
        layers = like.new_empty(shape)
        if not suits_kernel(layers):
            layers.zero_()  # a mask does not hide the NaNs that unwritten memory may hold
        if opening:
            layers[:, :, : opening.places] = opening.layers
        return Memory(layers)

    def attention(self, sight: Sight, memory: Memory, heads: int, scale: float) -> Attention:
        """One pass's attention, for every layer."""
        return (KernelAttention if suits_kernel(memory.layers) else MaskedAttention)(sight, memory, heads, scale)

    def attend(self, hidden: Tensor, heads: Heads, plan: Plan, layer: int, tokens: Tensor | None = None) -> Tensor:
        """`tokens` say that the rows are still those tokens' embeddings."""
        queries = self.project(hidden, heads, plan, layer, tokens)
        return self.add(hidden, heads.output, plan.attention(queries, layer))

    def remember(self, hidden: Tensor, heads: Heads, plan: Plan, layer: int) -> None:
        """Only keeps the rows' keys and values."""
        self.project(hidden, heads, plan, layer)

    def project(self, hidden: Tensor, heads: Heads, plan: Plan, layer: int, tokens: Tensor | None = None) -> Tensor:
        """Keeps the rows' keys and values, if the plan has addresses, and gives their queries."""
        if tokens is None:
            projected = heads.projections(self.normalise(hidden, heads.epsilon))
        else:  # a pass's rows have few distinct tokens
            distinct, repeats = tokens.unique(return_inverse=True)
            examples = torch.empty_like(distinct).scatter_(0, repeats, torch.arange(len(tokens), device=tokens.device))
            projected = heads.projections(self.normalise(hidden[examples], heads.epsilon)).index_select(0, repeats)
        if plan.addresses is None:
            return projected
        self.write(projected, heads, plan, layer)
        return projected[:, : -plan.memory.width]

    def write(self, projected: Tensor, heads: Heads, plan: Plan, layer: int) -> None:
        """Rotates the queries and keys, and keeps the keys and values."""
        assert plan.addresses is not None
        if plan.rotations is not None:
            values = projected[:, : -plan.memory.width // 2].unflatten(1, (-1, plan.memory.size))
            turned = values.float()
            if heads.gains is not None:
                turned = functional.rms_norm(turned, turned.shape[-1:], eps=heads.epsilon).mul_(heads.gains)
            torch.view_as_complex(turned.unflatten(2, (-1, 2))).mul_(plan.rotations)
            values.copy_(turned)
        plan.memory.write(layer, plan.addresses, projected[:, -plan.memory.width :])

    def feed_forward(self, hidden: Tensor, weights: FeedForward) -> Tensor:
        inputs = self.normalise(hidden, weights.epsilon)
        if weights.gated:
            inner = self.gate(weights.activation, weights.activated(inputs), weights.gated(inputs))
        elif weights.activation == "relu" and weights.output.by_input is not None:
            add_relu_product(weights.activated(inputs).float().numpy(), weights.output.by_input, hidden.numpy())
            return hidden
        else:
            inner = ACTIVATIONS[weights.activation](weights.activated(inputs))
        return self.add(hidden, weights.output, inner)

    def gate(self, activation: str, activated: Tensor, gated: Tensor) -> Tensor:
        return ACTIVATIONS[activation](activated).mul_(gated)

    def add(self, hidden: Tensor, product: Linear, inputs: Tensor) -> Tensor:
        return hidden.add_(product(inputs))

    def normalise(self, hidden: Tensor, epsilon: float, gain: Tensor | None = None) -> Tensor:
        """RMS norm of [rows, width]."""
        if not hidden.is_cpu:
            return functional.rms_norm(hidden, hidden.shape[-1:], gain, epsilon)
        # On a CPU, torch's own takes twice as many passes.
        squares = torch.linalg.vector_norm(hidden, dim=1, keepdim=True).square_().div_(hidden.shape[1])
        normalised = torch.mul(hidden, squares.add_(epsilon).rsqrt_(), out=new_rows(*hidden.shape))
        return normalised if gain is None else normalised.mul_(gain)

    def log_probs(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """[rows, tokens]: these tokens' log-probabilities among all."""
        return logits.log_softmax(dim=1).gather(1, tokens.expand(len(logits), -1))

    def child_keys(
        self, trie: Nodes, most: int, nodes: Tensor, scores: Tensor, rows: Tensor, log_probs: Tensor
    ) -> Tensor:
        """`sort_keys` of the nodes' children, as [nodes, most], with a score of -inf after the real ones.

        A child's score is its parent's, plus its code's column in the parent's row of `log_probs`. It adds nothing if
        that row is `PAD`, or if it ends an ID.
        """
        children, real = trie.children(nodes, most)
        codes = trie.code[children]
        steps = log_probs[rows[:, None], codes].masked_fill_((codes == ENDED) | (rows == PAD)[:, None], 0)
        return sort_keys(steps.add_(scores[:, None]).where(real, -torch.inf), trie.first_item[children] * real)


def sort_keys(scores: Tensor, ties: Tensor) -> Tensor:
    """int64 that are least for the highest score, and then for the least of `ties`."""
    # No score is positive, so the bits of its magnitude order as the magnitude does.
    return scores.abs().view(torch.int32).long() << 32 | ties


def split_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """What `sort_keys` made these of."""
    return -(keys >> 32).int().view(torch.float32), keys.int()
