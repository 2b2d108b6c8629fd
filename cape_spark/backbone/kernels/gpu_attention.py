"""Attention on a GPU, for every family: each row reads the opening, its owner's prompt and its own path, in place.

A program takes all of one owner's rows, a tile at a time, so the tile shares each load of the prompt. The softmax is
online, as in FlashAttention. The arguments are those of a `Sight` and a `Memory`.
"""

import triton
import triton.language as tl

from cape_spark.backbone.kernels.gpu_rows import normalised

TILE, KEYS = tl.constexpr(32), tl.constexpr(32)
VARYING = ["places", "opening_places", "steps", "reach"]


@triton.jit(do_not_specialize=VARYING)
def attend(
    queries: tl.tensor,
    mixed: tl.tensor,
    first_rows: tl.tensor,
    memory: tl.tensor,
    places: tl.tensor,
    opening: tl.tensor,
    opening_places: tl.tensor,
    counts: tl.tensor,
    paths: tl.tensor,
    steps: tl.tensor,
    positions: tl.tensor,
    bias: tl.tensor,
    reach: tl.tensor,
    QUERY_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """A program for each owner and key head. The heads that share the key head stand in line as further rows."""
    GROUP: tl.constexpr = HEADS // KEY_HEADS
    WIDTH: tl.constexpr = 2 * KEY_HEADS * SIZE
    owner, key_head = tl.program_id(0).to(tl.int64) // KEY_HEADS, tl.program_id(0) % KEY_HEADS
    own = memory + (owner * places - opening_places) * WIDTH + key_head * SIZE
    values, end = tl.arange(0, SIZE), tl.load(first_rows + owner + 1) * GROUP
    for start in range(tl.load(first_rows + owner) * GROUP, end, TILE):
        lanes = start + tl.arange(0, TILE)
        rows, heads, live = (lanes // GROUP).to(tl.int64), key_head * GROUP + lanes % GROUP, lanes < end
        query = tl.load(queries + (rows * QUERY_STRIDE + heads * SIZE)[:, None] + values, live[:, None], 0.0)
        memories = (own, opening + key_head * SIZE, opening_places)
        sight = (counts, paths, steps, positions, reach)
        result = _mix(query, rows, heads, live, memories, sight, bias, WIDTH, SCALE)
        tl.store(mixed + ((rows * HEADS + heads) * SIZE)[:, None] + values, result, live[:, None])


@triton.jit(do_not_specialize=VARYING)
def attend_and_add(
    hidden: tl.tensor,
    query_weight: tl.tensor,
    output_weight: tl.tensor,
    first_rows: tl.tensor,
    memory: tl.tensor,
    places: tl.tensor,
    opening: tl.tensor,
    opening_places: tl.tensor,
    counts: tl.tensor,
    paths: tl.tensor,
    steps: tl.tensor,
    positions: tl.tensor,
    bias: tl.tensor,
    reach: tl.tensor,
    HIDDEN: tl.constexpr,
    EPSILON: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """For a narrow model: norm, queries, attention, output and add, with a program for each owner."""
    WIDTH: tl.constexpr = 2 * KEY_HEADS * SIZE
    owner, columns = tl.program_id(0).to(tl.int64), tl.arange(0, HIDDEN)
    own, end = memory + (owner * places - opening_places) * WIDTH, tl.load(first_rows + owner + 1)
    for start in range(tl.load(first_rows + owner), end, TILE):
        rows = (start + tl.arange(0, TILE)).to(tl.int64)
        live = rows < end
        state = tl.load(hidden + rows[:, None] * HIDDEN + columns, live[:, None], 0.0)
        inputs = normalised(state, HIDDEN, EPSILON).to(memory.dtype.element_ty)
        for head in range(HEADS):
            values, at = head * SIZE + tl.arange(0, SIZE), head // (HEADS // KEY_HEADS) * SIZE
            query = tl.dot(inputs, tl.load(query_weight + values * HIDDEN + columns[:, None])).to(inputs.dtype)
            memories, sight = (own + at, opening + at, opening_places), (counts, paths, steps, positions, reach)
            mixed = _mix(query, rows, tl.full([TILE], head, tl.int32), live, memories, sight, bias, WIDTH, SCALE)
            state = tl.dot(mixed, tl.load(output_weight + columns * (HEADS * SIZE) + values[:, None]), state)
        tl.store(hidden + rows[:, None] * HIDDEN + columns, state, live[:, None])


@triton.jit
def _mix(
    query: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    live: tl.tensor,
    memories: tl.tuple,
    sight: tl.tuple,
    bias: tl.tensor,
    WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
) -> tl.tensor:
    """A tile of queries' mixed values. `memories` point at one key head, whose value lies half a place further on."""
    own, opening, opening_places = memories
    counts, paths, steps, positions, reach = sight
    values = tl.arange(0, query.shape[1])
    count = tl.load(counts + rows, live, 0).to(tl.int32)
    if bias is not None:
        centres = bias + heads * (2 * reach + 1) + reach
        position = tl.load(positions + rows, live, 0).to(tl.int32)
    best, total = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
    mixed = tl.zeros(query.shape, tl.float32)

    furthest = tl.max(count, 0)
    for start in range(0, furthest, KEYS):
        at = start + tl.arange(0, KEYS)
        keys = tl.where(at < opening_places, opening + at * WIDTH, own + at * WIDTH)[:, None] + values
        is_written, is_seen = (at < furthest)[:, None], at < count[:, None]
        scores = tl.dot(query, tl.trans(tl.load(keys, is_written, 0.0))) * SCALE
        if bias is not None:
            scores += tl.load((centres - position)[:, None] + at, is_seen, 0.0)
        scores = tl.where(is_seen, scores, -float("inf"))
        top = tl.maximum(best, tl.max(scores, 1))
        fading, weights = tl.exp(best - top), tl.exp(scores - top[:, None])
        mixed = tl.dot(weights.to(query.dtype), tl.load(keys + WIDTH // 2, is_written, 0.0), mixed * fading[:, None])
        best, total = top, total * fading + tl.sum(weights, 1)

    for step in range(steps):
        place = tl.load(paths + rows * steps + step, live, -1).to(tl.int32)
        keys, is_on_path = own + place[:, None] * WIDTH + values, place >= 0
        score = tl.sum(query.to(tl.float32) * tl.load(keys, is_on_path[:, None], 0.0), 1) * SCALE
        if bias is not None:
            score += tl.load(centres - step)
        score = tl.where(is_on_path, score, -float("inf"))
        top = tl.maximum(best, score)
        fading, weight = tl.exp(best - top), tl.exp(score - top)
        mixed = mixed * fading[:, None] + weight[:, None] * tl.load(keys + WIDTH // 2, is_on_path[:, None], 0.0)
        best, total = top, total * fading + weight
    return (mixed / tl.maximum(total, 1.0)[:, None]).to(query.dtype)  # only a lane with no row has a total under 1
