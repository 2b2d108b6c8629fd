"""Attention on a CPU. torch's would score every row against its owner's whole tree, to mask nearly all of it.

Four of an owner's rows go at a time, so that a shared key or value is loaded once for the four. A head's scores are
[keys, 4]: the shared keys, then the steps of the rows' paths.
"""

from typing import Any

import numpy as np
from numba import njit

from cape_spark.arrays import PAD
from cape_spark.backbone.kernels.simd import evens, exp, full, join, load, lower, maximum, odds, store, upper
from cape_spark.compiled import compiled

Four = tuple[int, int, int, int]

SIZE_MULTIPLE = 32
"""The kernel takes heads whose size is a multiple of this."""
FAINTEST = -60.0
"""Scores this far below the best count for nothing, and lower ones would leave the range of `exp`."""

inlined = njit(forceinline=True, error_model="numpy", _nrt=False)


@compiled(error_model="numpy")
def attend(
    queries: np.ndarray,
    memory: np.ndarray,
    owners: np.ndarray,
    counts: np.ndarray,
    paths: np.ndarray,
    positions: np.ndarray,
    bias: np.ndarray,
    scale: float,
    mixed: np.ndarray,
) -> None:
    """Fill `mixed`, which like `queries` is [rows, heads, size]. The rest is a `Sight`; `bias` may have no columns."""
    heads, key_heads = queries.shape[1], memory.shape[3]
    scores = np.empty((heads, memory.shape[1] + paths.shape[1] + 4, 4), np.float32)
    first = 0
    while first < len(owners):
        last = first
        while last < min(first + 3, len(owners) - 1) and owners[last + 1] == owners[first]:
            last += 1
        # An owner's last four may repeat a row.
        rows = (first, min(first + 1, last), min(first + 2, last), last)
        own, shared = memory[owners[first]], max(counts[first], counts[rows[1]], counts[rows[2]], counts[last])
        # One stage at a time for all heads, so that the CPU always has independent work in sight.
        for head in range(heads):
            _score(queries, rows, head, own, head * key_heads // heads, shared, paths, scale, scores[head])
        for head in range(heads):
            _mask_and_bias(scores[head], rows, shared, counts, paths, positions, bias[head])
        for head in range(heads):
            _softmax(scores[head], shared + paths.shape[1])
        for head in range(heads):
            _mix(scores[head], rows, head, own, head * key_heads // heads, shared, paths, mixed)
        first = last + 1


@inlined
def _score(
    queries: np.ndarray,
    rows: Four,
    head: int,
    memory: np.ndarray,
    key_head: int,
    shared: int,
    paths: np.ndarray,
    scale: float,
    scores: np.ndarray,
) -> None:
    for key in range(0, shared, 4):
        first = second = third = fourth = full(0, 64)
        for at in range(0, queries.shape[2], 16):
            four = _four_queries(queries, rows, head, at)
            first += four * _repeat(load(memory, (key, 0, key_head, at), 16))
            second += four * _repeat(load(memory, (min(key + 1, shared - 1), 0, key_head, at), 16))
            third += four * _repeat(load(memory, (min(key + 2, shared - 1), 0, key_head, at), 16))
            fourth += four * _repeat(load(memory, (min(key + 3, shared - 1), 0, key_head, at), 16))
        store(scores, (key, 0), _sum_sixteens(join(join(first, second), join(third, fourth))) * full(scale, 16))
    for step in range(paths.shape[1]):
        places, products = _places(paths, rows, step), full(0, 64)
        for at in range(0, queries.shape[2], 16):
            products += _four_queries(queries, rows, head, at) * _four_places(memory, places, 0, key_head, at)
        store(scores, (shared + step, 0), _sum_sixteens(products) * full(scale, 4))


@inlined
def _mask_and_bias(
    scores: np.ndarray,
    rows: Four,
    shared: int,
    counts: np.ndarray,
    paths: np.ndarray,
    positions: np.ndarray,
    bias: np.ndarray,
) -> None:
    reach = len(bias) // 2
    for lane in range(4):
        row = rows[lane]
        for key in range(counts[row], shared):
            scores[key, lane] = -np.inf
        for key in range(counts[row] if reach else 0):
            scores[key, lane] += bias[reach + key - positions[row]]
        for step in range(paths.shape[1]):
            if paths[row, step] == PAD:
                scores[shared + step, lane] = -np.inf
            elif reach:
                scores[shared + step, lane] += bias[reach - step]
    store(scores, (shared + paths.shape[1], 0), full(-np.inf, 16))


@inlined
def _softmax(scores: np.ndarray, count: int) -> None:
    """Leave the weights undivided, and after them what to multiply their sums by."""
    best, total = full(-np.inf, 16), full(0, 16)
    for key in range(0, count, 4):
        best = maximum(best, load(scores, (key, 0), 16))
    halved = maximum(lower(best), upper(best))
    best = _repeat(maximum(lower(halved), upper(halved)))
    for key in range(0, count, 4):
        weights = exp(maximum(load(scores, (key, 0), 16) - best, full(FAINTEST, 16)))
        store(scores, (key, 0), weights)
        total += weights
    halved = lower(total) + upper(total)
    store(scores, (count, 0), full(1, 4) / (lower(halved) + upper(halved)))


@inlined
def _mix(
    weights: np.ndarray,
    rows: Four,
    head: int,
    memory: np.ndarray,
    key_head: int,
    shared: int,
    paths: np.ndarray,
    mixed: np.ndarray,
) -> None:
    for at in range(0, mixed.shape[2], 32):
        front = back = full(0, 64)
        for key in range(shared):
            four = _four_weights(weights, key)
            front += four * _repeat(load(memory, (key, 1, key_head, at), 16))
            back += four * _repeat(load(memory, (key, 1, key_head, at + 16), 16))
        for step in range(paths.shape[1]):
            four, places = _four_weights(weights, shared + step), _places(paths, rows, step)
            front += four * _four_places(memory, places, 1, key_head, at)
            back += four * _four_places(memory, places, 1, key_head, at + 16)
        factors = _four_weights(weights, shared + paths.shape[1])
        _store_four(mixed, rows, head, at, front * factors)
        _store_four(mixed, rows, head, at + 16, back * factors)


@inlined
def _places(paths: np.ndarray, rows: Four, step: int) -> Four:
    """Past the end of a path, place 0 stands in, with no weight."""
    a, b, c, d = rows
    return max(paths[a, step], 0), max(paths[b, step], 0), max(paths[c, step], 0), max(paths[d, step], 0)


@inlined
def _four_queries(queries: np.ndarray, rows: Four, head: int, at: int) -> Any:
    return join(
        join(load(queries, (rows[0], head, at), 16), load(queries, (rows[1], head, at), 16)),
        join(load(queries, (rows[2], head, at), 16), load(queries, (rows[3], head, at), 16)),
    )


@inlined
def _four_places(memory: np.ndarray, places: Four, part: int, head: int, at: int) -> Any:
    return join(
        join(load(memory, (places[0], part, head, at), 16), load(memory, (places[1], part, head, at), 16)),
        join(load(memory, (places[2], part, head, at), 16), load(memory, (places[3], part, head, at), 16)),
    )


@inlined
def _four_weights(weights: np.ndarray, key: int) -> Any:
    return join(
        join(full(weights[key, 0], 16), full(weights[key, 1], 16)),
        join(full(weights[key, 2], 16), full(weights[key, 3], 16)),
    )


@inlined
def _store_four(mixed: np.ndarray, rows: Four, head: int, at: int, values: Any) -> None:
    store(mixed, (rows[0], head, at), lower(lower(values)))
    store(mixed, (rows[1], head, at), upper(lower(values)))
    store(mixed, (rows[2], head, at), lower(upper(values)))
    store(mixed, (rows[3], head, at), upper(upper(values)))


@inlined
def _repeat(vector: Any) -> Any:
    twice = join(vector, vector)
    return join(twice, twice)


@inlined
def _sum_sixteens(vector: Any) -> Any:
    twos = evens(vector) + odds(vector)
    fours = evens(twos) + odds(twos)
    eights = evens(fours) + odds(fours)
    return evens(eights) + odds(eights)
