"""Requests, written in chunks: the unit of work of the model stage, and of resuming it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged
from cape_spark.log.events import Events
from cape_spark.log.histories import Histories, Past, Requests
from cape_spark.log.ids import MISSING, IdLookup
from cape_spark.log.moments import Clock
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import RecommendSettings
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath

Pick = Callable[[pa.Array, np.ndarray], np.ndarray]
"""From the user id and the item of each target (without targets, of each user's last event), to whether it is taken."""


class Targets(NamedTuple):
    """What the users of a batch of requests did before the next refresh."""

    owners: np.ndarray
    """Ascending: each target's request."""
    items: np.ndarray
    """int32, and `PAD` where the catalog lacks the item, which makes it a tail target and a miss."""
    is_repeat: np.ndarray
    """Whether the user had that item before the request, however long ago."""

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which targets belong to these distinct requests, and each one's request as a place among them."""
        targets = Ragged(np.searchsorted(self.owners, np.arange(rows.max(initial=0) + 2)), np.arange(len(self.owners)))
        return (taken := targets.take(rows)).values, taken.owners


class Chunk(NamedTuple):
    """All of a user's requests are in one chunk, next to each other."""

    requests: Requests
    user_ids: pa.Array
    users: np.ndarray
    """A number for each request's user, within the chunk."""
    targets: Targets

    @staticmethod
    def read(file: StorePath) -> "Chunk":
        arrays = read_bundle(file)
        past = None
        if "warmth" in arrays:
            past = Past(Ragged(arrays["past_offsets"], arrays["past"]), arrays["warmth"], arrays["age"])
        requests = Requests(arrays["history"], Ragged(arrays["seen_offsets"], arrays["seen"]), past)
        return Chunk(requests, arrays["user_ids"], arrays["users"], Targets(*(arrays[key] for key in Targets._fields)))

    def write(self, file: StorePath) -> None:
        seen, past = self.requests.seen, self.requests.past
        arrays = {"history": self.requests.history, "seen_offsets": seen.offsets, "seen": seen.values}
        if past:
            arrays |= {"past_offsets": past.items[0], "past": past.items[1], "warmth": past.warmth, "age": past.age}
        write_bundle(file, arrays | self.targets._asdict() | {"user_ids": self.user_ids, "users": self.users})


@dataclass(frozen=True)
class ChunkCounts:
    names: list[str]
    requests: int
    targets: int
    without_history: int
    """Targets, or else users, that were left out because no event that counts came before their request."""


@dataclass(frozen=True)
class RequestPlan:
    lookup: Callable[[], IdLookup]
    """Called in the tasks. An item that it lacks gets the index after its last."""
    settings: RecommendSettings
    split: Split
    role: Role | None = None
    """The split's events with this role are the targets. By default there are none, and one request for each user."""
    pick: Pick | None = None
    past: Clock | None = None
    """The log's clock, if the requests need their past."""

    def chunks(self, shard: Shard, size: int) -> tuple[Iterator[Chunk], int]:
        """The shard's requests in chunks of about this size, and what `ChunkCounts.without_history` counts."""
        lookup = self.lookup()
        found = lookup.find(shard.item_ids)
        indexes = np.where(found == MISSING, len(lookup.ids), found)
        histories = Histories(shard, indexes, self.settings.history, bool(self.settings.exclude_seen))
        if self.role is None:
            events, positions = shard.offsets[1:] - 1, shard.offsets[1:]
        else:
            events = np.flatnonzero(self.split.events(shard, self.role))
            positions = self.split.request_positions(shard, events)
        users, items = shard.users_at(events), found[shard.items[events]]
        picked = self.pick(shard.user_ids.take(users), items) if self.pick else np.ones(len(users), bool)
        kept = np.flatnonzero(picked & histories.has_history(users, positions))
        kept = kept[np.argsort(positions[kept], kind="stable")]
        _, firsts, owners = np.unique(positions[kept], return_index=True, return_inverse=True)

        targets = Targets(owners[:0], items[:0], picked[:0])
        if self.role is not None:
            targets = Targets(owners, items[kept], shard.first_with_item(events[kept]) < positions[kept])
        users, positions = users[kept[firsts]], positions[kept[firsts]]
        ages = self.past.days(shard.times[shard.counted]) if self.past else None

        def chunk(rows: np.ndarray) -> Chunk:
            own = slice(*np.searchsorted(targets.owners, [rows[0], rows[-1] + 1]))
            return Chunk(
                histories.requests(users[rows], positions[rows], ages),
                shard.user_ids.take(users[rows]),
                users[rows],
                Targets(targets.owners[own] - rows[0], targets.items[own], targets.is_repeat[own]),
            )

        even_cuts = np.linspace(0, len(users), -(-len(users) // size), endpoint=False, dtype=np.int64)
        cuts = np.unique(np.searchsorted(users, users[even_cuts]))
        return map(chunk, np.split(np.arange(len(users)), cuts)[1:]), int(picked.sum()) - len(kept)


def write_chunks(spark: SparkSession, events: Events, plan: RequestPlan, size: int, folder: StorePath) -> ChunkCounts:
    """Chunk `name` is then at `folder / name`."""

    def write(file: StorePath) -> tuple[list[str], np.ndarray]:
        chunks, without_history = plan.chunks(Shard.read(file), size)
        names, counts = [], np.array([0, 0, without_history])
        for number, chunk in enumerate(chunks):
            names.append(f"{number}-of-{file.name}")
            chunk.write(folder / names[-1])
            counts[:2] += len(chunk.requests), len(chunk.targets.items)
        return names, counts

    names, counts = zip(*run_tasks(spark, "Making requests", write, events.shards), strict=True)
    return ChunkCounts([name for own in names for name in own], *np.sum(counts, axis=0).tolist())
