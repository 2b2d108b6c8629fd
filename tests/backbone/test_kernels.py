"""The compiled kernels, and torch's way to the same results, against plain arithmetic."""

import pytest
import torch

from cape_spark.arrays import PAD
from cape_spark.backbone.models.attention import KernelAttention, MaskedAttention, Memory, Sight

OWNERS, PLACES, REACH = 4, 30, 20


def random_sight(longest_path, most_shared, bias):
    owners = torch.tensor([0] * 9 + [1] + [3] * 6)
    counts = torch.randint(0 if longest_path else 1, most_shared + 1, owners.shape)
    paths = most_shared + torch.rand(len(owners), PLACES - most_shared).argsort()[:, :longest_path]
    paths[::3, 2:] = PAD
    return Sight(owners, counts, paths, torch.randint(most_shared + 1, owners.shape), bias)


def attend_plainly(queries, memory, sight, heads, scale):
    mixed = torch.empty(queries.shape).unflatten(1, (heads, -1))
    for row, (owner, count, path, position) in enumerate(zip(*sight[:4], strict=True)):
        path = path[path != PAD]
        places = torch.cat([torch.arange(count), path])
        offsets = torch.cat([torch.arange(count) - position, -torch.arange(len(path))])
        for head, query in enumerate(queries[row].double().view(heads, -1)):
            keys, values = memory[owner, places, :, head * memory.shape[3] // heads].double().unbind(1)
            bias = 0 if sight.bias is None else sight.bias[head, REACH + offsets]
            mixed[row, head] = (keys @ query * scale + bias).softmax(0) @ values
    return mixed.flatten(1)


@pytest.mark.parametrize("kind", [KernelAttention, MaskedAttention])
@pytest.mark.parametrize(("longest_path", "most_shared"), [(0, 19), (5, 0), (1, 3), (4, 18)])
@pytest.mark.parametrize(
    ("key_heads", "size", "biased", "scale"), [(6, 32, True, 1.0), (2, 128, False, 0.1), (1, 64, False, 4.0)]
)
def test_attention(kind, longest_path, most_shared, key_heads, size, biased, scale):
    torch.manual_seed(0)
    sight = random_sight(longest_path, most_shared, torch.randn(6, 2 * REACH + 1) if biased else None)
    memory = torch.randn(OWNERS, PLACES, 2, key_heads, size)
    queries = torch.randn(len(sight.owners), 8 * size)[:, : 6 * size]

    mixed = kind(sight, Memory(memory[None]), 6, scale)(queries, 0)

    torch.testing.assert_close(mixed, attend_plainly(queries, memory, sight, 6, scale), atol=1e-4, rtol=0)
