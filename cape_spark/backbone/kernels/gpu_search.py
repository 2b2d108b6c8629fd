"""The search's two wide steps on a GPU: the softmax over a vocabulary, and the keys of a beam's children."""

import triton
import triton.language as tl

from cape_spark.arrays import PAD
from cape_spark.catalog.trie import ENDED

_PAD, _ENDED = tl.constexpr(PAD), tl.constexpr(ENDED)


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["tokens"])
def log_probs(
    logits: tl.tensor,
    tokens: tl.tensor,
    outputs: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program reads one row of logits once, and writes only the wanted tokens' log-probabilities."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    best, total = -1e30, 0.0
    for start in range(0, WIDTH, COLUMNS):
        values = tl.load(logits + row * WIDTH + start + columns, start + columns < WIDTH, -float("inf"))
        top = tl.maximum(best, tl.max(values, 0))
        best, total = top, total * tl.exp(best - top) + tl.sum(tl.exp(values - top), 0)
    for start in range(0, count, COLUMNS):
        live = start + columns < count
        values = tl.load(logits + row * WIDTH + tl.load(tokens + start + columns, live, 0), live, 0.0)
        tl.store(outputs + row * count + start + columns, values - best - tl.log(total), live)


@triton.jit(do_not_specialize=["count", "most", "codes"])
def child_keys(
    first_child: tl.tensor,
    code: tl.tensor,
    first_item: tl.tensor,
    nodes: tl.tensor,
    scores: tl.tensor,
    rows: tl.tensor,
    log_probs: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    most: tl.tensor,
    codes: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """`Layers.child_keys`, for `count` nodes. A program takes `TILE` keys."""
    places = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    parents = places // most
    live = parents < count
    node, row = tl.load(nodes + parents, live, 0), tl.load(rows + parents, live, _PAD)
    children = tl.load(first_child + node, live, 0) + places % most
    real = children < tl.load(first_child + node + 1, live, 0)
    column = tl.load(code + children, real, _ENDED)
    step = tl.load(log_probs + row * codes + column, (row != _PAD) & (column != _ENDED), 0.0)
    magnitudes = tl.where(real, tl.abs(tl.load(scores + parents, live, 0.0) + step), float("inf"))
    bits = magnitudes.to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(keys + places, bits << 32 | tl.load(first_item + children, real, 0), live)
