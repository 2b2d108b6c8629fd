"""What the checks need to know of a log's events: whether they are new, and when they really end."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numba import uint64
from pyspark.sql import SparkSession

from cape_spark.compiled import compiled
from cape_spark.log.events import Events
from cape_spark.log.ids import hash_as_text
from cape_spark.log.moments import Clock
from cape_spark.log.shards import Shard
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath

_DAY = 86_400
_MOST_STRAYS, _USERS_PER_STRAY, _STRAY_GAP_DAYS = 3, 20, 7


@dataclass(frozen=True)
class Survey:
    digest: str
    """The same for the same events, whatever their files and shards."""
    newest: int | float
    """The newest event that is no stray. One is if it lies in the future, or with very few a week after all others."""


def survey_events(spark: SparkSession, events: Events, now: datetime) -> Survey:
    def look(file: StorePath) -> tuple[int, np.ndarray]:
        shard = Shard.read(file)
        return digest_of(shard), last_events(shard, now)

    digests, lasts = zip(*run_tasks(spark, "Surveying the log", look, events.shards), strict=True)
    newest = newest_of(np.concatenate(lasts), events.counts.users)
    return Survey(f"{sum(digests) % 2**64:016x}", events.counts.newest if newest is None else newest)


def digest_of(shard: Shard) -> int:
    hashes = hash_as_text(shard.user_ids, 1), hash_as_text(shard.item_ids, 2)
    return int(_digest(shard.offsets, shard.items, shard.times, shard.counted, *hashes))


@compiled
def _digest(
    offsets: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    counted: np.ndarray,
    user_hashes: np.ndarray,
    item_hashes: np.ndarray,
) -> int:
    total = uint64(0)
    for user, user_hash in enumerate(user_hashes):
        for event in range(offsets[user], offsets[user + 1]):
            mixed = user_hash
            for value in (item_hashes[items[event]], np.float64(times[event]).view(np.uint64)):
                mixed = (mixed ^ value) * uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> uint64(32)
            total += mixed if counted[event] else mixed + mixed
    return total


def last_events(shard: Shard, now: datetime) -> np.ndarray:
    """The latest few of the times at which a user was last active."""
    clock = Clock.of(np.median(shard.times[:: len(shard.times) // 1000 + 1]).item(), "UTC")
    # A day's grace, for local times that were read as UTC.
    tomorrow = (now.timestamp() + _DAY) * clock.ticks_per_second if clock.has_dates else np.inf
    times = shard.by_user(shard.times, shard.counted & (shard.times <= tomorrow))
    return np.sort(times.values[times.offsets[1:][times.lengths > 0] - 1])[-_MOST_STRAYS - 1 :]


def newest_of(lasts: np.ndarray, users: int) -> int | float | None:
    latest = np.sort(lasts)[::-1][: min(_MOST_STRAYS, users // _USERS_PER_STRAY) + 1].tolist()
    if not latest:
        return None
    gap = _STRAY_GAP_DAYS * _DAY * Clock.of(latest[-1], "UTC").ticks_per_second
    return next(
        (time for time, later in zip(latest[:0:-1], latest[-2::-1], strict=True) if 0 < gap < later - time), latest[0]
    )
