"""Seeded samples of users and of their events, which depend on neither the log's format nor its partitions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged, offsets_of
from cape_spark.log.events import Events
from cape_spark.log.ids import IdLookup, sample_draws
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath


class UserSample(NamedTuple):
    """The users whose draw lies below `share`."""

    share: float
    seed: int

    def holds(self, user_ids: pa.Array) -> np.ndarray:
        return sample_draws(user_ids, self.seed) < self.share


def sample_users(spark: SparkSession, events: Events, size: int | None, seed: int) -> UserSample:
    """Exactly `size` users, or all if there are no more."""
    if size is None or size >= events.counts.users:
        return UserSample(1.0, seed)
    enough = (2 * size + 100) / events.counts.users

    def smallest_draws(file: StorePath) -> np.ndarray:
        shard = Shard.read(file)
        draws = sample_draws(shard.user_ids, seed)[shard.by_user(shard.items, shard.counted).lengths > 0]
        return draws[draws < enough]

    draws = np.concatenate(run_tasks(spark, "Sampling users", smallest_draws, events.shards))
    return UserSample(float(np.partition(draws, size)[size]), seed)


_FEWEST_USERS = 100


def sample_sequences(
    spark: SparkSession, events: Events, split: Split, lookup: Callable[[], IdLookup], most_events: int, seed: int
) -> tuple[Ragged, np.ndarray]:
    """Users' training events as item indexes, in an order that depends on neither the log's format nor its partitions.

    All of them if they number at most `most_events`, and otherwise a seeded sample of users that comes near that,
    each with no more than a hundredth of it, their latest. Also marks each event that is the first to get its list.
    """
    share, longest = _share_and_longest(spark, events, split, most_events)

    def gather(file: StorePath) -> tuple[np.ndarray, ...]:
        shard = Shard.read(file)
        events, draws = (
            shard.by_user(np.arange(len(shard.items)), split.events(shard, Role.TRAIN)),
            sample_draws(shard.user_ids, seed),
        )
        users = np.flatnonzero((draws < share) & (events.lengths > 0))
        events = events.take(users)
        events = events.where(events.offsets[events.owners + 1] - np.arange(len(events.values)) <= longest)
        opens = np.diff(split.request_positions(shard, events.values), prepend=-1) != 0
        return draws[users], events.lengths, lookup().find(shard.item_ids)[shard.items[events.values]], opens

    found = run_tasks(spark, "Gathering sequences", gather, events.shards)
    draws, lengths, items, opens = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(draws)
    kept = Ragged(offsets_of(lengths), np.arange(len(items))).take(order[np.cumsum(lengths[order]) <= most_events])
    return Ragged(kept.offsets, items[kept.values]), opens[kept.values]


def _share_and_longest(spark: SparkSession, events: Events, split: Split, most_events: int) -> tuple[float, int]:
    """What share of the users to take, and how many events of each."""
    longest = max(1, most_events // _FEWEST_USERS)

    def count(file: StorePath) -> tuple[int, int]:
        lengths = _training_events(Shard.read(file), split).lengths
        return lengths.sum(), lengths.clip(max=longest).sum()

    if events.counts.events > most_events:
        whole, cut = np.sum(run_tasks(spark, "Counting sequences", count, events.shards), axis=0)
        if whole > most_events:
            return most_events / cut, longest
    return 1.0, most_events


def _training_events(shard: Shard, split: Split) -> Ragged:
    return shard.by_user(shard.items, split.events(shard, Role.TRAIN))
