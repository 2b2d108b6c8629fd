"""What the paper compares CAPE with: other rankings of its pool, and other ways to fill its added places."""

import math

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import Requests
from cape_spark.ranking.lists import min_max
from cape_spark.ranking.pool import Pool, Source
from cape_spark.ranking.sums import plain_mix, sums_at
from cape_spark.ranking.tables import Tables


def unpopularity(tables: Tables, items: np.ndarray) -> np.ndarray:
    """Frequency's term: −log(1 + events)."""
    counted = items < len(tables.events)
    return -np.log1p(tables.events[np.where(counted, items, 0)] * counted)


def user_evidence(tables: Tables, requests: Requests, items: np.ndarray) -> np.ndarray:
    """NCP's term: log(1 + S), for head and tail items alike."""
    mix = plain_mix(requests.history)
    return np.log1p(sums_at(tables.user, mix, items) + sums_at(tables.user_head, mix, items))


def mmr(pool: Pool, tokens: Ragged, weight: float, top_k: int) -> np.ndarray:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998): N(ℓ) − weight × similarity to the list so far.

    Two items are as similar as the share of the longer semantic ID that is their common prefix, and the most
    similar listed item counts.
    """
    return _mmr(pool.items, min_max(pool.log_prob, pool.items), _weights(pool, weight), tokens, top_k)


def xquad(pool: Pool, requests: Requests, head_size: int, weight: float, top_k: int) -> np.ndarray:
    """Smooth personalised xQuAD (Abdollahpouri, Burke and Mobasher, 2019), with the head and the tail as aspects.

    An item scores N(ℓ) + weight × its segment's share of the history × (1 − its segment's share of the list so far).
    """
    history = requests.history
    taste = (history >= head_size).sum(axis=1) / np.maximum((history != PAD).sum(axis=1), 1)
    return _xquad(pool.items, min_max(pool.log_prob, pool.items), _weights(pool, weight), taste, head_size, top_k)


def hottest_items(candidates: np.ndarray, count: int, requests: Requests, beam: np.ndarray) -> np.ndarray:
    """The first of the ascending `candidates` that may be added."""
    starts, strides = np.zeros(len(beam), np.int64), np.ones(len(beam), np.int64)
    return _walk(candidates, starts, strides, count, beam, requests.seen)


def random_items(candidates: np.ndarray, seed: int, count: int, requests: Requests, beam: np.ndarray) -> np.ndarray:
    """Any of the `candidates` that may be added. They follow from the seed and the history, and not from the batch."""
    multipliers = np.random.default_rng(seed).integers(0, 2**64, (requests.history.shape[1], 2), np.uint64)
    starts, strides = ((requests.history.astype(np.uint64) @ multipliers) >> np.uint64(24)).astype(np.int64).T
    return _walk(candidates, starts, strides, count, beam, requests.seen)


def shuffled(items: np.ndarray, tables: Tables, seed: list[int]) -> np.ndarray:
    """The items under a random renaming of the tables' head among itself, and of their tail among itself."""
    rng = np.random.default_rng(seed)
    renamed = items.copy()
    for first, stop in ((0, tables.head_size), (tables.head_size, len(tables.events))):
        if size := stop - first:
            inside = (first <= items) & (items < stop)
            stride, start = _coprime(int(rng.integers(size)), size), rng.integers(size)
            renamed[inside] = first + (items[inside].astype(np.int64) * stride + start) % size
    return renamed


def _weights(pool: Pool, weight: float) -> np.ndarray:
    """A pool of popular items keeps its order."""
    return np.where(pool.source[:, 0] == Source.POPULAR, 0.0, weight)


@compiled
def _mmr(items: np.ndarray, relevance: np.ndarray, weights: np.ndarray, tokens: Ragged, top_k: int) -> np.ndarray:
    lists = np.full((len(items), top_k), PAD, np.int32)
    for request, pool in enumerate(items):
        left = np.where(pool == PAD, -np.inf, relevance[request])
        score = left.copy()
        for place in range(min(top_k, (pool != PAD).sum())):
            best = score.argmax() if place else 0
            lists[request, place], score[best] = pool[best], -np.inf
            for column, item in enumerate(pool):
                if item != PAD:
                    penalty = weights[request] * _similarity(tokens, item, pool[best])
                    score[column] = min(score[column], left[column] - penalty)
    return lists


@compiled(inline="always")
def _similarity(tokens: Ragged, item: int, other: int) -> float:
    start, other_start = tokens.offsets[item], tokens.offsets[other]
    lengths = tokens.offsets[item + 1] - start, tokens.offsets[other + 1] - other_start
    shared = 0
    while shared < min(lengths) and tokens.values[start + shared] == tokens.values[other_start + shared]:
        shared += 1
    return shared / max(lengths)


@compiled
def _xquad(
    items: np.ndarray, relevance: np.ndarray, weights: np.ndarray, taste: np.ndarray, head_size: int, top_k: int
) -> np.ndarray:
    lists = np.full((len(items), top_k), PAD, np.int32)
    score = np.empty(items.shape[1])
    for request, pool in enumerate(items):
        left = np.where(pool == PAD, -np.inf, relevance[request])
        tail_items = 0
        for place in range(min(top_k, (pool != PAD).sum())):
            tail_share = tail_items / max(place, 1)
            tail_term, head_term = taste[request] * (1 - tail_share), (1 - taste[request]) * tail_share
            for column, item in enumerate(pool):
                score[column] = left[column] + weights[request] * (tail_term if item >= head_size else head_term)
            best = score.argmax() if place else 0
            lists[request, place], left[best] = pool[best], -np.inf
            tail_items += pool[best] >= head_size
    return lists


@compiled
def _walk(
    candidates: np.ndarray, starts: np.ndarray, strides: np.ndarray, count: int, beam: np.ndarray, seen: Ragged
) -> np.ndarray:
    """Steps through the candidates, each at most once, and keeps those that are neither in the beam nor seen."""
    size = len(candidates)
    added = np.full((len(beam), count), PAD, np.int32)
    for request in range(len(beam) if size else 0):
        barred = seen.values[seen.offsets[request] : seen.offsets[request + 1]]
        stride, found = _coprime(strides[request] % size, size), 0
        for step in range(size):
            if found == count:
                break
            item = candidates[(starts[request] + step * stride) % size]
            if item not in beam[request] and item not in barred:
                added[request, found] = item
                found += 1
    return added


@compiled
def _coprime(stride: int, size: int) -> int:
    """The next stride that visits every one of `size` places in a circle."""
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride
