"""Seeded samples of users, which depend on neither the log's format nor its partitions."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.data.events import Events
from cape_spark.data.ids import sample_draws
from cape_spark.data.shards import Shard
from cape_spark.storage.places import Place
from cape_spark.tasks import run_tasks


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

    def smallest_draws(place: Place) -> np.ndarray:
        shard = Shard.read(place)
        draws = sample_draws(shard.user_ids, seed)[shard.by_user(shard.items, shard.counted).lengths > 0]
        return draws[draws < enough]

    draws = np.concatenate(run_tasks(spark, "Sampling users", smallest_draws, events.shards))
    return UserSample(float(np.partition(draws, size)[size]), seed)
