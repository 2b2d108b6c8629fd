"""From a score for each place of a pool to ranked lists."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.compiled import compiled
from cape_spark.ranking.pool import Origin, Pool


@dataclass(frozen=True)
class Lists:
    """Each request's list, as [requests, top_k] arrays. A short list ends in `PAD` items, whose other values are 0."""

    items: np.ndarray  # int32
    score: np.ndarray  # float32
    log_prob: np.ndarray  # float32
    cooccurrence: np.ndarray  # float32
    origin: np.ndarray  # int8

    def take(self, rows: np.ndarray) -> "Lists":
        return Lists(*(values[rows] for values in vars(self).values()))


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
    return _first_items(pool.items, (pool.origin == Origin.BEAM.value) | (pool.origin == Origin.POPULAR.value), top_k)


def by_log_prob(items: np.ndarray, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of int32 items and their float32 ℓ, by ℓ and then by index."""
    # No ℓ is positive, so the bits of its magnitude order as the magnitude does.
    keys = np.abs(log_probs).view(np.uint32).astype(np.uint64) << np.uint64(32) | items.view(np.uint32)
    keys.sort(axis=1)
    return keys.astype(np.int32), 0 - (keys >> np.uint64(32)).astype(np.uint32).view(np.float32)


@compiled(error_model="numpy")
def min_max(values: np.ndarray, items: np.ndarray) -> np.ndarray:
    """N: each row scaled to [0, 1] over the places that hold an item, and 0 where all its values are equal."""
    scaled = np.zeros(values.shape)
    for request in range(len(values)):
        low, high = np.inf, -np.inf
        for place in range(items.shape[1]):
            if items[request, place] != PAD:
                low, high = min(low, values[request, place]), max(high, values[request, place])
        if high > low:
            for place in range(items.shape[1]):
                share = (values[request, place] - low) / (high - low)
                scaled[request, place] = share if items[request, place] != PAD else 0.0
    return scaled


def _places(pool: Pool, score: np.ndarray, top_k: int, lock_first: bool) -> np.ndarray:
    score, locked = score.astype(np.float64, copy=False), pool.has_beam & lock_first
    return _top_places(pool.items, score, pool.log_prob, pool.is_fallback, top_k, locked)


@compiled
def _at(values: np.ndarray, places: np.ndarray, missing: int) -> np.ndarray:
    found = np.full(places.shape, missing, values.dtype)
    for request in range(len(places)):
        for rank, place in enumerate(places[request]):
            if place != PAD:
                found[request, rank] = values[request, place]
    return found


@compiled
def _first_items(items: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    first = np.full((len(items), count), PAD, np.int32)
    for request in range(len(items)):
        listed = 0
        for place, item in enumerate(items[request]):
            if listed == count:
                break
            if item != PAD and wanted[request, place]:
                first[request, listed] = item
                listed += 1
    return first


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
