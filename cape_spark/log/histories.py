"""Requests for a list: what a user had done by some moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, Ragged, offsets_of, positions_of
from cape_spark.compiled import compiled
from cape_spark.log.shards import Shard

HALF_LIVES = (7.0, 30.0, 60.0, 120.0, np.inf)
"""Of a user's own events, in days; in events where the log has no dates."""
PAST_EVENTS = 2000


class Past(NamedTuple):
    """The distinct items of each request's last `PAST_EVENTS` events. Ages count back from the user's latest."""

    items: Ragged
    """int32, ascending."""
    warmth: np.ndarray
    """float32 [values of `items`, `HALF_LIVES`]: the events on the item, each fading with its age."""
    age: np.ndarray
    """float32: of the latest event on the item."""

    def take(self, rows: np.ndarray) -> "Past":
        entries = positions_of(self.items.offsets[rows], self.items.lengths[rows])
        return Past(self.items.take(rows), self.warmth[entries], self.age[entries])


@dataclass(frozen=True)
class Requests:
    """A batch of requests for a list. Items are named by index."""

    history: np.ndarray
    """int32 [requests, recommend.history]: the last events, oldest first, with `PAD` on the left."""
    seen: Ragged
    """int32, distinct and ascending: the items that may not be listed. Rows are empty without `exclude_seen`."""
    past: Past | None = None
    """Only for the rankers that ask for it."""
    segments: np.ndarray | None = None
    """int32: whose items each request may list, in a run with segments."""

    def __len__(self) -> int:
        return len(self.history)

    def hashes(self, seed: int = 0, *shape: int) -> np.ndarray:
        """uint64 [requests, *shape], from each history alone, so that no choice made by them depends on the batch."""
        multipliers = np.random.default_rng(seed).integers(0, 2**64, (self.history.shape[1], *shape), np.uint64)
        return self.history.astype(np.uint64) @ multipliers

    def take(self, rows: np.ndarray) -> "Requests":
        segments = None if self.segments is None else self.segments[rows]
        return Requests(self.history[rows], self.seen.take(rows), self.past and self.past.take(rows), segments)

    def by_segment(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """These rows, by default all, in one group for each segment that has any."""
        rows = np.arange(len(self)) if rows is None else rows
        if self.segments is None or not len(rows):
            return [rows] if len(rows) else []
        rows = rows[np.argsort(self.segments[rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self.segments[rows])) + 1)

    @staticmethod
    def joined(parts: Sequence["Requests"]) -> "Requests":
        pasts, past = [part.past for part in parts if part.past], None
        if pasts:
            items, warmth, age = zip(*pasts, strict=True)
            past = Past(Ragged.joined(items), np.concatenate(warmth), np.concatenate(age))
        segments = [part.segments for part in parts if part.segments is not None]
        return Requests(
            np.concatenate([part.history for part in parts]),
            Ragged.joined([part.seen for part in parts]),
            past,
            np.concatenate(segments) if segments else None,
        )


class Histories:
    """Makes the request that stands just before any position among a user's events."""

    def __init__(self, shard: Shard, indexes: np.ndarray, length: int, exclude_seen: bool) -> None:
        """`indexes` gives the index of each of the shard's `item_ids`."""
        items = indexes[shard.items].astype(np.int32)
        self._shard, self._length = shard, length
        self._counted, self._counted_before = items[shard.counted], offsets_of(shard.counted)
        seen = shard.seen & exclude_seen
        self._seen, self._seen_before = items[seen], offsets_of(seen)

    def has_history(self, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._counted_before[positions] > self._counted_before[self._shard.offsets[users]]

    def requests(self, users: np.ndarray, positions: np.ndarray, ages: np.ndarray | None = None) -> Requests:
        """With `ages`, a clock for the shard's events that count, the requests have a past."""
        starts = self._shard.offsets[users]
        first, end = self._counted_before[starts], self._counted_before[positions]
        places = end[:, None] + np.arange(-self._length, 0)
        history = np.where(places >= first[:, None], self._counted.take(places, mode="clip"), PAD)
        seen = Ragged(*_distinct(self._seen, self._seen_before[starts], self._seen_before[positions]))
        if ages is None:
            return Requests(history.astype(np.int32), seen)
        first = np.maximum(first, end - PAST_EVENTS)
        items = Ragged(*_distinct(self._counted, first, end))
        return Requests(history.astype(np.int32), seen, Past(items, *_fade(self._counted, ages, first, end, items)))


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


@compiled
def _fade(
    events: np.ndarray, clock: np.ndarray, starts: np.ndarray, stops: np.ndarray, items: Ragged
) -> tuple[np.ndarray, np.ndarray]:
    warmth, ages = np.zeros((len(items.values), len(HALF_LIVES)), np.float32), np.zeros(len(items.values), np.float32)
    for row in range(len(starts)):
        own = items.values[items.offsets[row] : items.offsets[row + 1]]
        for event in range(starts[row], stops[row]):
            entry = items.offsets[row] + np.searchsorted(own, events[event])
            ages[entry] = age = clock[stops[row] - 1] - clock[event]
            for column, half_life in enumerate(HALF_LIVES):
                warmth[entry, column] += np.exp2(-age / half_life)
    return warmth, ages
