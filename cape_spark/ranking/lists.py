"""From a score for each place of a pool to ranked lists."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.compiled import compiled
from cape_spark.ranking.pool import Pool


@dataclass(frozen=True)
class Lists:
    """Each request's list, as [requests, top_k] arrays. A short list ends in `PAD` items, whose other values are 0."""

    items: np.ndarray  # int32
    score: np.ndarray  # float32
    log_prob: np.ndarray  # float32
    cooccurrence: np.ndarray  # float32
    origin: np.ndarray  # int8


def top_lists(pool: Pool, score: np.ndarray, cooccurrence: np.ndarray, top_k: int, lock_first: bool) -> Lists:
    """The best of each pool by score, then ℓ, then index. A fallback pool scores 0 and keeps its order."""
    places = _places(pool, score, top_k, lock_first)
    ranked = np.where(pool.is_fallback[:, None], PAD, places)
    return Lists(
        items=_at(pool.items, places, PAD),
        score=_at(score, ranked, 0).astype(np.float32),
        log_prob=_at(pool.log_prob, places, 0),
        cooccurrence=_at(cooccurrence, ranked, 0).astype(np.float32),
        origin=_at(pool.origin, places, 0),
    )


def top_items(pool: Pool, score: np.ndarray, top_k: int, lock_first: bool) -> np.ndarray:
    """The `items` of `top_lists` alone."""
    return _at(pool.items, _places(pool, score, top_k, lock_first), PAD)


def backbone_items(pool: Pool, top_k: int) -> np.ndarray:
    """The backbone's own lists: the beam's best items by ℓ."""
    return top_items(pool.beam(), pool.log_prob, top_k, lock_first=True)


@compiled
def min_max(values: np.ndarray, items: np.ndarray) -> np.ndarray:
    """N: each row scaled to [0, 1] over the places that hold an item, and 0 where all its values are equal."""
    scaled = np.zeros(values.shape)
    for request in range(len(values)):
        low, high = np.inf, -np.inf
        for place, item in enumerate(items[request]):
            if item != PAD:
                low, high = min(low, values[request, place]), max(high, values[request, place])
        if high > low:
            for place, item in enumerate(items[request]):
                if item != PAD:
                    scaled[request, place] = (values[request, place] - low) / (high - low)
    return scaled


def _places(pool: Pool, score: np.ndarray, top_k: int, lock_first: bool) -> np.ndarray:
    score, locked = score.astype(np.float64, copy=False), pool.has_beam & lock_first
    return _top_places(pool.items, score, pool.log_prob, pool.is_fallback, top_k, locked)


def _at(values: np.ndarray, places: np.ndarray, missing: float) -> np.ndarray:
    return np.where(places == PAD, values.dtype.type(missing), np.take_along_axis(values, places, axis=1))


@compiled
def _top_places(
    items: np.ndarray, score: np.ndarray, log_prob: np.ndarray, keep_order: np.ndarray, top_k: int, locked: np.ndarray
) -> np.ndarray:
    places = np.full((len(items), top_k), PAD, np.int64)
    for request in range(len(items)):
        listed = 0
        for column, item in enumerate(items[request]):
            if item == PAD:
                continue
            key = (score[request, column], log_prob[request, column], -item)
            place = listed
            while place > locked[request] and not keep_order[request]:
                other = places[request, place - 1]
                if key <= (score[request, other], log_prob[request, other], -items[request, other]):
                    break
                if place < top_k:
                    places[request, place] = other
                place -= 1
            if place < top_k:
                places[request, place] = column
                listed = min(listed + 1, top_k)
    return places
