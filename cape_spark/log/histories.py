"""Requests from a shard's events."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD, Ragged, offsets_of
from cape_spark.compiled import compiled
from cape_spark.log.shards import Shard


@dataclass(frozen=True)
class Requests:
    """A batch of requests for a list. Items are named by index."""

    history: np.ndarray
    """int32 [requests, recommend.history]: the last events, oldest first, with `PAD` on the left."""
    seen: Ragged
    """int32, distinct and ascending: the items that may not be listed. Rows are empty without `exclude_seen`."""

    def __len__(self) -> int:
        return len(self.history)

    def take(self, rows: np.ndarray) -> "Requests":
        return Requests(self.history[rows], self.seen.take(rows))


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


@compiled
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
