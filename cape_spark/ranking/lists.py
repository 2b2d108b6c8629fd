"""From a score for each place of a pool to ranked lists."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cape_spark.arrays import PAD
from cape_spark.ranking.pool import Pool, Source


@dataclass(frozen=True)
class Lists:
    """Each request's list, as [requests, top_k] arrays. A short list ends in `PAD` items, whose other values are 0."""

    items: np.ndarray  # int32
    score: np.ndarray  # float32
    log_prob: np.ndarray  # float32
    cooccurrence: np.ndarray  # float32
    source: np.ndarray  # int8


def top_lists(pool: Pool, score: np.ndarray, cooccurrence: np.ndarray, top_k: int, lock_first: bool) -> Lists:
    """The best of each pool by score, then ℓ, then index. A pool of popular items scores 0 and keeps its order."""
    places = top_places(pool, score, top_k, lock_first)
    ranked = np.where(pool.source[:, :1] == Source.POPULAR, PAD, places)
    return Lists(
        items=at_places(pool.items, places, PAD),
        score=at_places(score, ranked, 0).astype(np.float32),
        log_prob=at_places(pool.log_prob, places, 0),
        cooccurrence=at_places(cooccurrence, ranked, 0).astype(np.float32),
        source=at_places(pool.source, places, 0),
    )


def top_places(pool: Pool, score: np.ndarray, top_k: int, lock_first: bool) -> np.ndarray:
    """The columns of the pool that `top_lists` lists, as [requests, top_k] padded with `PAD`."""
    popular = pool.source[:, 0] == Source.POPULAR
    return _top_places(pool.items, score.astype(np.float64, copy=False), pool.log_prob, popular, top_k, lock_first)


def at_places(values: np.ndarray, places: np.ndarray, missing: float) -> np.ndarray:
    return np.where(places == PAD, values.dtype.type(missing), np.take_along_axis(values, places, axis=1))


def backbone_items(pool: Pool, top_k: int) -> np.ndarray:
    """The backbone's own lists: the beam's best items by ℓ."""
    beam = Pool(np.where(pool.source == Source.COOCCURRENCE, PAD, pool.items), pool.log_prob, pool.source)
    return at_places(pool.items, top_places(beam, pool.log_prob, top_k, lock_first=True), PAD)


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def _top_places(
    items: np.ndarray, score: np.ndarray, log_prob: np.ndarray, keep_order: np.ndarray, top_k: int, lock_first: bool
) -> np.ndarray:
    places = np.full((len(items), top_k), PAD, np.int64)
    for request in range(len(items)):
        listed = 0
        for column, item in enumerate(items[request]):
            if item == PAD:
                continue
            key = (score[request, column], log_prob[request, column], -item)
            place = listed
            while place > lock_first and not keep_order[request]:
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
