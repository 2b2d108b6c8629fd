"""What the paper compares CAPE with: other rankings of its pool."""

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import Requests
from cape_spark.ranking.fitting.features import mixed, shared_prefix
from cape_spark.ranking.lists import min_max
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.sources.popularity import coprime
from cape_spark.ranking.sums import plain_mix
from cape_spark.ranking.tables import USER, Tables, at


def unpopularity(tables: Tables, items: np.ndarray) -> np.ndarray:
    """Frequency's term: −log(1 + events)."""
    return -np.log1p(at(tables.events, items))


def user_evidence(tables: Tables, requests: Requests, items: np.ndarray) -> np.ndarray:
    """NCP's term: log(1 + S), for head and tail items alike."""
    return np.log1p(mixed(tables, USER, plain_mix(requests.history), items))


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


def shuffled(items: np.ndarray, tables: Tables, seed: list[int]) -> np.ndarray:
    """The items under a random renaming of the tables' head among itself, and of their tail among itself."""
    rng = np.random.default_rng(seed)
    renamed = items.copy()
    for first, stop in ((0, tables.head_size), (tables.head_size, len(tables.events))):
        if size := stop - first:
            inside = (first <= items) & (items < stop)
            stride, start = coprime(int(rng.integers(size)), size), rng.integers(size)
            renamed[inside] = first + (items[inside].astype(np.int64) * stride + start) % size
    return renamed


def _weights(pool: Pool, weight: float) -> np.ndarray:
    """A pool of popular items keeps its order."""
    return np.where(pool.is_fallback, 0.0, weight)


@compiled
def _mmr(items: np.ndarray, relevance: np.ndarray, weights: np.ndarray, tokens: Ragged, top_k: int) -> np.ndarray:
    lists, lengths = np.full((len(items), top_k), PAD, np.int32), np.diff(tokens.offsets)
    for request, pool in enumerate(items):
        left = np.where(pool == PAD, -np.inf, relevance[request])
        score = left.copy()
        for place in range(min(top_k, (pool != PAD).sum())):
            best = score.argmax() if place else 0
            lists[request, place], score[best] = pool[best], -np.inf
            for column, item in enumerate(pool):
                if item != PAD:
                    longer = max(lengths[item], lengths[pool[best]])
                    penalty = weights[request] * (shared_prefix(tokens, item, pool[best]) / longer)
                    score[column] = min(score[column], left[column] - penalty)
    return lists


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
