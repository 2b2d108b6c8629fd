"""`Layers` on Triton's kernels, for 16-bit models on a GPU. Wide products stay with cuBLAS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cape_spark.backbone.kernels import gpu_attention, gpu_rows, gpu_search
from cape_spark.backbone.models.attention import Attention, Memory, Sight
from cape_spark.backbone.models.layers import Layers, Nodes, Plan
from cape_spark.backbone.models.weights import FeedForward, Heads, Linear

NARROW = (32, 64, 128)
"""At these widths a tile of rows fits in registers, and a product costs less than moving its results would."""
TILE, VALUES = 64, 1024
"""What one program takes: rows of a narrow product, or values of a step without one."""


class FusedAttention:
    def __init__(self, sight: Sight, memory: Memory, heads: int, scale: float) -> None:
        if memory.size < 16 or memory.size != next_power_of_2(memory.size):
            raise NotImplementedError(f"they take heads of 16, 32, 64 values and so on, not {memory.size}")
        self.sight, self.memory = sight, memory
        self.owner_count, self.heads, self.scale = memory.layers.shape[1], heads, scale
        owners = torch.arange(self.owner_count + 1, device=sight.owners.device)
        self.first_rows = torch.searchsorted(sight.owners, owners, out_int32=True)

    def __call__(self, queries: Tensor, layer: int) -> Tensor:
        mixed = queries.new_empty(queries.shape)
        launch = _over(gpu_attention.attend, self.owner_count * self.memory.key_heads)
        launch(queries, mixed, QUERY_STRIDE=queries.stride(0), **self.arguments(layer))
        return mixed

    def arguments(self, layer: int) -> dict[str, Any]:
        sight, memory, opening = self.sight, self.memory, self.memory.opening or self.memory
        return {
            "first_rows": self.first_rows,
            "memory": memory.layers[layer],
            "places": memory.places,
            "opening": opening.layers[layer],
            "opening_places": memory.start,
            "counts": sight.counts,
            "paths": sight.paths,
            "steps": sight.paths.shape[1],
            "positions": sight.positions,
            "bias": sight.bias,
            "reach": 0 if sight.bias is None else sight.bias.shape[1] // 2,
            "HEADS": self.heads,
            "KEY_HEADS": memory.key_heads,
            "SIZE": memory.size,
            "SCALE": self.scale,
            "num_stages": 2,
        }


class Fused(Layers):
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def memory(self, shape: tuple[int, ...], like: Tensor, opening: Memory | None = None) -> Memory:
        layers, owners, places, *place = shape
        return Memory(like.new_empty(layers, owners, places - (opening.places if opening else 0), *place), opening)

    def attention(self, sight: Sight, memory: Memory, heads: int, scale: float) -> Attention:
        return FusedAttention(sight, memory, heads, scale)

    def attend(self, hidden: Tensor, heads: Heads, plan: Plan, layer: int, tokens: Tensor | None = None) -> Tensor:
        if not _is_narrow_attention(hidden, heads, plan):
            return super().attend(hidden, heads, plan, layer)
        assert isinstance(plan.attention, FusedAttention)
        if plan.addresses is not None:
            self.remember(hidden, heads, plan, layer)
        _over(gpu_attention.attend_and_add, plan.attention.owner_count)(
            hidden,
            heads.projections.weight,
            heads.output.weight,
            HIDDEN=hidden.shape[1],
            EPSILON=heads.epsilon,
            **plan.attention.arguments(layer),
        )
        return hidden

    def remember(self, hidden: Tensor, heads: Heads, plan: Plan, layer: int) -> None:
        if not _is_narrow_attention(hidden, heads, plan):
            return super().remember(hidden, heads, plan, layer)
        (rows, width), memory = hidden.shape, plan.memory
        weight = heads.projections.weight[-memory.width :]
        _over(gpu_rows.project_and_write, cdiv(rows, TILE))(
            hidden, weight, plan.addresses, memory.layers[layer], rows, width, memory.width, heads.epsilon, TILE
        )

    def write(self, projected: Tensor, heads: Heads, plan: Plan, layer: int) -> None:
        memory, tile = plan.memory, 2 * VALUES // plan.memory.size
        all_heads = projected.shape[1] // memory.size
        _over(gpu_rows.rotate_and_write, len(projected), cdiv(all_heads, tile))(
            projected,
            heads.gains,
            None if plan.rotations is None else torch.view_as_real(plan.rotations),
            plan.addresses,
            memory.layers[layer],
            HEADS=all_heads - 2 * memory.key_heads,
            KEY_HEADS=memory.key_heads,
            SIZE=memory.size,
            EPSILON=heads.epsilon,
            TILE=tile,
        )

    def feed_forward(self, hidden: Tensor, weights: FeedForward) -> Tensor:
        first, second = weights.activated.weight, weights.output.weight
        if weights.gated or len(first) % TILE or not _is_narrow(hidden, weights.activated, weights.output):
            return super().feed_forward(hidden, weights)
        rows, width = hidden.shape
        _over(gpu_rows.feed_forward_and_add, cdiv(rows, TILE))(
            hidden, first, second, rows, width, len(first), weights.activation, weights.epsilon, TILE, num_stages=2
        )
        return hidden

    def gate(self, activation: str, activated: Tensor, gated: Tensor) -> Tensor:
        rows, width = activated.shape
        _over(gpu_rows.gate, rows, cdiv(width, VALUES))(activated, gated, width, activation, VALUES)
        return activated

    def add(self, hidden: Tensor, product: Linear, inputs: Tensor) -> Tensor:
        """cuBLAS sums straight into the fp32 stream, which spares the norm's kernel half of its traffic."""
        torch.addmm(hidden, inputs, product.weight.T, out_dtype=torch.float32, out=hidden)
        return hidden if product.bias is None else hidden.add_(product.bias)

    def normalise(self, hidden: Tensor, epsilon: float, gain: Tensor | None = None) -> Tensor:
        (rows, width), outputs = hidden.shape, torch.empty_like(hidden, dtype=self.dtype)
        columns = next_power_of_2(width)
        tile = cdiv(VALUES, columns)
        _over(gpu_rows.normalise, cdiv(rows, tile))(hidden, gain, outputs, rows, width, epsilon, tile, columns)
        return outputs

    def log_probs(self, logits: Tensor, tokens: Tensor) -> Tensor:
        outputs = logits.new_empty(len(logits), len(tokens))
        _over(gpu_search.log_probs, len(logits))(logits, tokens, outputs, len(tokens), logits.shape[1], VALUES)
        return outputs

    def child_keys(
        self, trie: Nodes, most: int, nodes: Tensor, scores: Tensor, rows: Tensor, log_probs: Tensor
    ) -> Tensor:
        keys = nodes.new_empty(len(nodes), most)
        _over(gpu_search.child_keys, cdiv(keys.numel(), VALUES // 2))(
            *trie, nodes, scores, rows, log_probs, keys, len(nodes), most, log_probs.shape[1], VALUES // 2
        )
        return keys


def _over(kernel: Any, *grid: int) -> Callable[..., object]:
    return partial(kernel[grid], enable_fp_fusion=True)  # Triton's default differs by version


def _is_narrow(hidden: Tensor, *products: Linear) -> bool:
    return hidden.shape[1] in NARROW and all(product.bias is None for product in products)


def _is_narrow_attention(hidden: Tensor, heads: Heads, plan: Plan) -> bool:
    fits = plan.rotations is None and not plan.memory.width % TILE
    return fits and _is_narrow(hidden, heads.projections, heads.output)
