"""As many users' training sequences as one machine can learn from, gathered on the driver."""

from collections.abc import Callable

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged, offsets_of
from cape_spark.data.events import Events
from cape_spark.data.ids import IdLookup, sample_draws
from cape_spark.data.rows import Role
from cape_spark.data.shards import Shard
from cape_spark.data.splits import Split
from cape_spark.storage.places import Place
from cape_spark.tasks import run_tasks

_FEWEST_USERS = 100


def sample_sequences(
    spark: SparkSession, events: Events, split: Split, lookup: Callable[[], IdLookup], most_events: int, seed: int
) -> Ragged:
    """Users' training events as item indexes, in an order that depends on neither the log's format nor its partitions.

    All of them if they number at most `most_events`, and otherwise a seeded sample of users that comes near that,
    each with no more than a hundredth of it, their latest.
    """
    share, longest = _share_and_longest(spark, events, split, most_events)

    def gather(place: Place) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shard = Shard.read(place)
        sequences, draws = _training_events(shard, split), sample_draws(shard.user_ids, seed)
        users = np.flatnonzero((draws < share) & (sequences.lengths > 0))
        sequences = sequences.take(users)
        from_end = sequences.offsets[sequences.owners + 1] - np.arange(len(sequences.values))
        sequences = sequences.where(from_end <= longest)
        return draws[users], sequences.lengths, lookup().find(shard.item_ids)[sequences.values]

    found = run_tasks(spark, "Gathering sequences", gather, events.shards)
    draws, lengths, items = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(draws)
    return Ragged(offsets_of(lengths), items).take(order[np.cumsum(lengths[order]) <= most_events])


def _share_and_longest(spark: SparkSession, events: Events, split: Split, most_events: int) -> tuple[float, int]:
    """What share of the users to take, and how many events of each."""
    longest = max(1, most_events // _FEWEST_USERS)

    def count(place: Place) -> tuple[int, int]:
        lengths = _training_events(Shard.read(place), split).lengths
        return lengths.sum(), lengths.clip(max=longest).sum()

    if events.counts.events > most_events:
        whole, cut = np.sum(run_tasks(spark, "Counting sequences", count, events.shards), axis=0)
        if whole > most_events:
            return most_events / cut, longest
    return 1.0, most_events


def _training_events(shard: Shard, split: Split) -> Ragged:
    return shard.by_user(shard.items, split.events(shard, Role.TRAIN))
