"""Requests, written in chunks: the unit of work of the model stage, and of resuming it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import PAD, Ragged
from cape_spark.log.events import Events
from cape_spark.log.histories import Histories, Requests
from cape_spark.log.ids import MISSING, IdLookup
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import RecommendSettings
from cape_spark.sorting import first_in_row
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath

Pick = Callable[[pa.Array, np.ndarray], np.ndarray]
"""From the user id and the target of each request that could be made, to whether it is."""


class Chunk(NamedTuple):
    """All of a user's requests are in one chunk, next to each other."""

    requests: Requests
    user_ids: pa.Array
    users: np.ndarray
    """A number for each request's user, within the chunk."""
    targets: np.ndarray
    """The held-out item's index; `PAD` if there is none, or if the catalog lacks it."""
    is_repeat: np.ndarray
    """Whether the user had the target before."""

    @staticmethod
    def read(file: StorePath) -> "Chunk":
        arrays = read_bundle(file)
        return Chunk(Requests(arrays.pop("history"), Ragged(*map(arrays.pop, Ragged._fields))), **arrays)

    def write(self, file: StorePath) -> None:
        arrays = self._asdict() | self.requests.seen._asdict() | {"history": self.requests.history}
        del arrays["requests"]
        write_bundle(file, arrays)


@dataclass(frozen=True)
class ChunkCounts:
    names: list[str]
    requests: int
    without_history: int
    """Requests that were left out because no event that counts came before them."""


@dataclass(frozen=True)
class RequestPlan:
    lookup: Callable[[], IdLookup]
    """Called in the tasks. An item that it lacks gets the index after its last."""
    settings: RecommendSettings
    split: Split
    role: Role | None = None
    """A request before each of the split's events with this role; by default, one after each user's last event."""
    pick: Pick | None = None

    def chunks(self, shard: Shard, size: int) -> tuple[Iterator[Chunk], int]:
        """The shard's requests in chunks of about this size, and how many were left out for having no history."""
        lookup = self.lookup()
        found = lookup.find(shard.item_ids)
        indexes = np.where(found == MISSING, len(lookup.ids), found)
        histories = Histories(shard, indexes, self.settings.history, bool(self.settings.exclude_seen))
        if self.role is None:
            positions, users = shard.offsets[1:], np.arange(len(shard.user_ids))
            targets, is_repeat = np.full(len(users), PAD, np.int32), np.zeros(len(users), bool)
        else:
            positions = np.flatnonzero(self.split.events(shard, self.role))
            users = np.searchsorted(shard.offsets, positions, side="right") - 1
            targets = found[shard.items[positions]]
            is_repeat = ~first_in_row(Ragged(shard.offsets, shard.items), len(found))[positions]
        user_ids = shard.user_ids.take(users)
        picked = self.pick(user_ids, targets) if self.pick else np.ones(len(users), bool)
        kept = np.flatnonzero(picked & histories.has_history(users, positions))
        even_cuts = np.linspace(0, len(kept), -(-len(kept) // size), endpoint=False, dtype=np.int64)
        cuts = np.unique(np.searchsorted(users[kept], users[kept[even_cuts]]))
        chunks = (
            Chunk(
                histories.requests(users[rows], positions[rows]),
                user_ids.take(rows),
                users[rows],
                targets[rows],
                is_repeat[rows],
            )
            for rows in np.split(kept, cuts)[1:]
        )
        return chunks, int(picked.sum()) - len(kept)


def write_chunks(spark: SparkSession, events: Events, plan: RequestPlan, size: int, folder: StorePath) -> ChunkCounts:
    """Chunk `name` is then at `folder / name`."""

    def write(file: StorePath) -> ChunkCounts:
        chunks, without_history = plan.chunks(Shard.read(file), size)
        sizes = {}
        for number, chunk in enumerate(chunks):
            name = f"{number}-of-{file.name}"
            chunk.write(folder / name)
            sizes[name] = len(chunk.requests)
        return ChunkCounts(list(sizes), sum(sizes.values()), without_history)

    shards = run_tasks(spark, "Making requests", write, events.shards)
    names = [name for shard in shards for name in shard.names]
    return ChunkCounts(names, sum(shard.requests for shard in shards), sum(shard.without_history for shard in shards))
