"""Attention for many rows that share their prompt's one copy of the keys and values."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.kernels.cpu_attention import SIZE_MULTIPLE, attend
from cape_spark.backbone.lanes import to_device
from cape_spark.backbone.models.weights import is_cpu_fp32, new_rows

BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which plans anew for each shape, and no two passes have the same."""


class Sight(NamedTuple):
    """The places in its owner's memory that each row attends to: the first `counts`, and those on its path."""

    owners: Tensor  # int64 [rows], ascending
    counts: Tensor  # int64 [rows]
    paths: Tensor  # int64 [rows, longest path]: nearest first, then PAD
    positions: Tensor  # int64 [rows]
    bias: Tensor | None = None
    """fp32 [heads, 2 * reach + 1]: what is added to a score, by the key's position less the row's, from -reach."""


class Memory:
    """A batch's keys and values, as [layers, owners, places, key or value, heads, size].

    With an `opening`, every owner's first places lie there and not here.
    """

    def __init__(self, layers: Tensor, opening: "Memory | None" = None) -> None:
        self.layers, self.opening = layers, opening
        self.start: int = opening.places if opening else 0
        self.key_heads, self.size = layers.shape[-2:]
        self.width = 2 * self.key_heads * self.size

    @property
    def places(self) -> int:
        return self.layers.shape[2]

    def addresses(self, owners: Tensor, places: Tensor) -> Tensor:
        """Where to `write` these places. The memory grows to hold them."""
        missing = int(places.max()) + 1 - self.start - self.places
        if missing > 0:
            self.layers = functional.pad(self.layers, (0, 0, 0, 0, 0, 0, 0, missing + self.places // 2))
        return owners * self.places + places - self.start

    def write(self, layer: int, addresses: Tensor, keys_and_values: Tensor) -> None:
        rows = self.layers[layer].view(-1, self.width)
        if is_cpu_fp32(rows):
            # numpy copies whole rows, where torch goes value by value.
            rows.numpy()[addresses.numpy()] = keys_and_values.numpy()
        else:
            rows.index_copy_(0, addresses, keys_and_values)


Attention = Callable[[Tensor, int], Tensor]
"""From queries, [rows, heads * size], and a layer's number, to the mixed values, shaped like the queries."""


def suits_kernel(layers: Tensor) -> bool:
    return is_cpu_fp32(layers) and layers.shape[-1] % SIZE_MULTIPLE == 0


class KernelAttention:
    def __init__(self, sight: Sight, memory: Memory, heads: int, scale: float) -> None:
        parts = (*sight[:-1], torch.empty(heads, 0) if sight.bias is None else sight.bias)
        self.sight = [part.contiguous().numpy() for part in parts]
        self.memory, self.shape, self.scale = memory, (len(sight.owners), heads, memory.size), scale

    def __call__(self, queries: Tensor, layer: int) -> Tensor:
        mixed = new_rows(*queries.shape)
        attend(
            queries.numpy().reshape(self.shape),
            self.memory.layers[layer].numpy(),
            *self.sight,
            self.scale,
            mixed.numpy().reshape(self.shape),
        )
        return mixed


class MaskedAttention:
    """torch's fused attention over each owner's whole memory. It runs on any device and in any precision."""

    def __init__(self, sight: Sight, memory: Memory, heads: int, scale: float) -> None:
        self.sight, self.memory, self.heads, self.scale = sight, memory, heads, scale
        _, self.owner_count, _, _, self.key_heads, self.size = memory.layers.shape
        self.dtype = memory.layers.dtype
        self.ranks = ranks_within(sight.owners)
        furthest = torch.cat([sight.counts, sight.paths.flatten() + 1]).max()
        self.rank_count, self.places = torch.stack([self.ranks.max() + 1, furthest]).tolist()

    def __call__(self, queries: Tensor, layer: int) -> Tensor:
        # Heads that share a key head stand in line as further rows, so that no key is repeated.
        grid = queries.new_zeros(self.owner_count, self.key_heads, self.rank_count, queries.shape[1] // self.key_heads)
        grid[self.sight.owners, :, self.ranks] = queries.unflatten(1, (self.key_heads, -1))
        keys, values = self.memory.layers[layer, :, : self.places].permute(2, 0, 3, 1, 4)
        lined_up = grid.view(self.owner_count, self.key_heads, -1, self.size)
        with sdpa_kernel(BACKENDS):
            mixed = functional.scaled_dot_product_attention(lined_up, keys, values, self._mask, scale=self.scale)
        return mixed.unflatten(2, (self.rank_count, -1))[self.sight.owners, :, self.ranks].flatten(1)

    @cached_property
    def _mask(self) -> Tensor:
        owners, counts, paths, positions, bias = self.sight
        # CUDA's kernel wants rows aligned to 16. The spare places also take the paths' padding.
        places = torch.arange(self.places // 16 * 16 + 16, device=owners.device)
        if bias is None:
            leading = on_path = torch.zeros(1, 1, 1, dtype=self.dtype, device=owners.device)
        else:
            bias, reach = bias.to(self.dtype), bias.shape[1] // 2
            leading = bias[:, (places - positions[:, None] + reach).clamp_(0, 2 * reach)].transpose(0, 1)
            on_path = bias[None, :, reach + 1 - paths.shape[1] : reach + 1].flip(2)
        rows = torch.where((places < counts[:, None])[:, None], leading, -torch.inf)
        targets = paths.where(paths != PAD, len(places) - 1)[:, None].expand(-1, rows.shape[1], -1)
        rows.scatter_(2, targets, on_path.expand_as(targets))

        group = self.heads // self.key_heads
        grid = rows.new_zeros(self.owner_count, rows.shape[1], self.rank_count, group, len(places))
        grid[owners, :, self.ranks] = rows[:, :, None]
        return grid.flatten(2, 3)[..., : self.places]


def ranks_within(owners: Tensor) -> Tensor:
    """Each row's number among its owner's rows."""
    return torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)


def prompt_rows(prompts: Ragged, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The owner, position and id of each token."""
    offsets, tokens = to_device(prompts.offsets, device), to_device(prompts.values, device).long()
    rows = torch.arange(len(tokens), device=device)
    owners = torch.searchsorted(offsets[1:], rows, right=True)
    return owners, rows - offsets[owners], tokens


def no_paths(owners: Tensor) -> Tensor:
    return owners.new_empty(len(owners), 0)
