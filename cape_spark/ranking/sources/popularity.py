"""Items that many users had: over all time, lately, or drawn at random from the tail."""

import math

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.tables import SALES_HALF_LIVES, Tables
from cape_spark.sorting import is_among

USUAL_HALF_LIFE = 4.0


def most_popular(inputs: Inputs, requests: Requests, held: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """The lowest indexes from `first` on."""
    return _first_allowed(np.empty(0, np.int32), first, inputs.recommendable, count, held, requests.seen)


def hottest_tail(inputs: Inputs, requests: Requests, held: np.ndarray, count: int) -> np.ndarray:
    return most_popular(inputs, requests, held, count, inputs.tables.head_size)


def best_sellers(
    inputs: Inputs, requests: Requests, held: np.ndarray, count: int, half_life: float = USUAL_HALF_LIFE
) -> np.ndarray:
    """The items with the most events, where an event's weight halves every `half_life` days if the log has dates."""
    return _first_allowed(sales_order(inputs.tables, half_life), 0, inputs.recommendable, count, held, requests.seen)


def sales_order(tables: Tables, half_life: float) -> np.ndarray:
    """The first indexes, best-selling first. The others follow as they are."""
    if tables.sales is None or half_life not in SALES_HALF_LIVES:
        return np.empty(0, np.int32)
    return tables.sales.order[SALES_HALF_LIVES.index(half_life)]


def random_tail(inputs: Inputs, requests: Requests, held: np.ndarray, count: int) -> np.ndarray:
    """They follow from the seed and the history, and not from the batch."""
    tail = inputs.tables.head_size + np.flatnonzero(inputs.recommendable[inputs.tables.head_size :])
    starts, strides = (requests.hashes(inputs.seed, 2) >> np.uint64(24)).astype(np.int64).T
    return _walk(tail, starts, strides, count, held, requests.seen)


@compiled
def _first_allowed(
    order: np.ndarray, first: int, allowed: np.ndarray, count: int, held: np.ndarray, seen: Ragged
) -> np.ndarray:
    """`order` rearranges the first indexes, and the others follow as they are."""
    most_barred = held.shape[1] + (np.diff(seen.offsets).max() if len(held) else 0)
    candidates, size = np.empty(count + most_barred, np.int32), 0
    for place in range(first, len(allowed)):
        if size == len(candidates):
            break
        candidates[size] = order[place] if place < len(order) else place
        size += allowed[candidates[size]]
    return _walk(candidates[:size], np.zeros(len(held), np.int64), np.ones(len(held), np.int64), count, held, seen)


@compiled
def _walk(
    candidates: np.ndarray, starts: np.ndarray, strides: np.ndarray, count: int, held: np.ndarray, seen: Ragged
) -> np.ndarray:
    """Steps through the candidates, each at most once, and keeps those that are neither held nor seen."""
    size = len(candidates)
    added = np.full((len(held), count), PAD, np.int32)
    for request in range(len(held) if size else 0):
        barred = seen.values[seen.offsets[request] : seen.offsets[request + 1]]
        stride, found = coprime(strides[request] % size, size), 0
        for step in range(size):
            if found == count:
                break
            item = candidates[(starts[request] + step * stride) % size]
            if item not in held[request] and not is_among(item, barred):
                added[request, found] = item
                found += 1
    return added


@compiled
def coprime(stride: int, size: int) -> int:
    """The next stride that visits every one of `size` places in a circle."""
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride
