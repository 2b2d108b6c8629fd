"""What one launch of each Triton kernel costs: its kind of work, the bytes that it moves, and its FLOPs.

Bytes count as for torch's operations, and a test holds them against the addresses that the interpreter touches. A
product inside a kernel is charged at attention's rate, not cuBLAS's, and with the padding of its tiles.
"""

import torch

from cape_spark.arrays import PAD
from cape_spark.backbone.kernels.gpu_attention import KEYS, TILE
from tests.gpu_check.ledger import rounded_up, size_of


def cost_of(name, arguments):
    return globals()[f"_{name}"](arguments)


def _normalise(a):
    return "pointwise", size_of(a.hidden, a.gain, a.outputs), 0


def _gate(a):
    return "pointwise", size_of(a.activated, a.gated, a.activated), 0


def _rotate_and_write(a):
    moved = a.projected if a.rotations is not None else a.projected[:, a.HEADS * a.SIZE :]
    return "pointwise", size_of(moved, moved, a.gains, a.rotations, a.addresses), 0


def _project_and_write(a):
    moved = size_of(a.hidden, a.weight, a.addresses) + a.count * a.WIDTH * a.memory.itemsize
    return "attention", moved, 2 * rounded_up(a.count, a.TILE) * a.weight.numel()


def _feed_forward_and_add(a):
    moved = size_of(a.hidden, a.hidden, a.first_weight, a.second_weight)
    return "attention", moved, 4 * rounded_up(a.count, a.TILE) * a.first_weight.numel()


def _attend(a):
    moved, flops, _ = _reading(a, a.HEADS // a.KEY_HEADS)
    return "attention", moved + size_of(a.queries, a.mixed), flops


def _attend_and_add(a):
    moved, flops, rows = _reading(a, 1)
    moved += size_of(a.hidden, a.hidden, a.output_weight, a.output_weight)  # the queries' weight is as large
    return "attention", moved, flops + 4 * rows * a.output_weight.numel()


def _reading(a, group):
    """Attention proper: its bytes and FLOPs, and the rows of its tiles, where each of a group of heads is a row."""
    rows = a.first_rows.diff().long()
    owners = torch.repeat_interleave(rows)
    furthest = torch.zeros_like(rows).scatter_reduce(0, owners, a.counts, "amax")
    on_paths = (owners[:, None] << 32 | a.paths)[a.paths != PAD].unique()
    places = a.opening_places + int((furthest - a.opening_places).clamp(min=0).sum()) + len(on_paths)
    moved = places * size_of(a.memory[0, 0]) + size_of(a.first_rows, a.counts, a.paths, a.bias)
    moved += 0 if a.bias is None else size_of(a.positions)
    tiled = rounded_up(rows * group, TILE.value)
    pairs = int((tiled * (rounded_up(furthest, KEYS.value) + a.steps)).sum())
    return moved, 4 * pairs * a.HEADS // group * a.SIZE, int(tiled.sum())


def _log_probs(a):
    return "pointwise", size_of(a.logits, a.tokens, a.outputs), 0


def _child_keys(a):
    tables = (a.first_child, a.code, a.first_item, a.log_probs)
    looked_up = sum(min(size_of(table), 2 * a.keys.numel() * table.itemsize) for table in tables)
    return "index", size_of(a.nodes, a.scores, a.rows, a.keys) + looked_up, 0
