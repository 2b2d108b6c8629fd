"""Requests from a shard's events."""

import numpy as np
from numba import njit

from cape_spark.arrays import PAD, Ragged, offsets_of
from cape_spark.data.shards import Shard
from cape_spark.requests import Requests


class Histories:
    """Makes the request that stands just before any position among a user's events."""

    def __init__(self, shard: Shard, indexes: np.ndarray, length: int, exclude_seen: bool) -> None:
        """`indexes` gives the index of each of the shard's `item_ids`."""
        self.items = indexes[shard.items].astype(np.int32)
        self._starts, self._length = shard.offsets, length
        self._counted, self._counted_before = self.items[shard.counted], offsets_of(shard.counted)
        seen = shard.seen & exclude_seen
        self._seen, self._seen_before = self.items[seen], offsets_of(seen)

    def has_history(self, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._counted_before[positions] > self._counted_before[self._starts[users]]

    def requests(self, users: np.ndarray, positions: np.ndarray) -> Requests:
        starts = self._starts[users]
        places = self._counted_before[positions, None] + np.arange(-self._length, 0)
        history = np.where(places >= self._counted_before[starts, None], self._counted.take(places, mode="clip"), PAD)
        seen = _distinct(self._seen, self._seen_before[starts], self._seen_before[positions])
        return Requests(history.astype(np.int32), Ragged(*seen))


@njit(cache=True, nogil=True)
def _distinct(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of each range, ascending."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    distinct = np.empty((stops - starts).sum(), np.int32)  # pages that stay untouched cost nothing
    for row in range(len(starts)):
        size = offsets[row]
        for value in np.sort(values[starts[row] : stops[row]]):
            if size == offsets[row] or value != distinct[size - 1]:
                distinct[size] = value
                size += 1
        offsets[row + 1] = size
    return offsets, distinct[: offsets[-1]]
