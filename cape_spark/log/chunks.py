"""Requests, written in chunks: the unit of work of the model stage, and of resuming it."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged, offsets_of, positions_of
from cape_spark.log.events import Events
from cape_spark.log.histories import Histories, Past, Requests
from cape_spark.log.ids import MISSING, IdLookup
from cape_spark.log.moments import Clock
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import RecommendSettings
from cape_spark.spark.tasks import Batches, Parcel, each, exchange, numbers, run_tasks
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath

Pick = Callable[[pa.Array, np.ndarray], np.ndarray]
"""From the user id and the item of each target (without targets, of each user's last event), to whether it is taken."""
_KEYS_A_CHUNK = 256  # so many are sampled, to cut ranges of keys that hold about equally many requests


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
        starts = np.searchsorted(self.owners, rows)
        lengths = np.searchsorted(self.owners, rows, side="right") - starts
        return positions_of(starts, lengths), np.repeat(np.arange(len(rows)), lengths)


class Chunk(NamedTuple):
    """All of a user's requests are in one chunk, next to each other."""

    requests: Requests
    user_ids: pa.Array
    users: np.ndarray
    """A number for each request's user, within the chunk."""
    targets: Targets
    keys: np.ndarray | None = None
    """uint64 and ascending, in chunks that were dealt out by `RequestPlan.key`."""

    def take(self, rows: np.ndarray) -> "Chunk":
        own, owners = self.targets.of(rows)
        targets = Targets(owners, self.targets.items[own], self.targets.is_repeat[own])
        keys = None if self.keys is None else self.keys[rows]
        return Chunk(self.requests.take(rows), self.user_ids.take(rows), self.users[rows], targets, keys)

    @staticmethod
    def joined(parts: Sequence["Chunk"]) -> "Chunk":
        """Of chunks that have keys, and no user in common."""
        requests, user_ids, users, targets, keys = zip(*parts, strict=True)
        starts = offsets_of(np.array(list(map(len, requests))))[:-1]
        targets = [own._replace(owners=own.owners + start) for own, start in zip(targets, starts, strict=True)]
        return Chunk(
            Requests.joined(requests),
            pa.concat_arrays(user_ids),
            np.concatenate([own + (number << 32) for number, own in enumerate(users)]),
            Targets(*map(np.concatenate, zip(*targets, strict=True))),
            np.concatenate(keys),
        )

    @staticmethod
    def read(file: StorePath) -> "Chunk":
        arrays = read_bundle(file)
        past = None
        if "warmth" in arrays:
            past = Past(Ragged(arrays["past_offsets"], arrays["past"]), arrays["warmth"], arrays["age"])
        requests = Requests(
            arrays["history"], Ragged(arrays["seen_offsets"], arrays["seen"]), past, arrays.get("segments")
        )
        targets = Targets(*(arrays[key] for key in Targets._fields))
        return Chunk(requests, arrays["user_ids"], arrays["users"], targets, arrays.get("keys"))

    def write(self, file: StorePath) -> None:
        seen, past = self.requests.seen, self.requests.past
        arrays = {"history": self.requests.history, "seen_offsets": seen.offsets, "seen": seen.values}
        if past:
            arrays |= {"past_offsets": past.items[0], "past": past.items[1], "warmth": past.warmth, "age": past.age}
        optional = {"segments": self.requests.segments, "keys": self.keys}
        arrays |= {name: values for name, values in optional.items() if values is not None}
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
    segments: Callable[[pa.Array], np.ndarray] | None = None
    """From user ids to their segments."""
    key: Callable[[pa.Array], np.ndarray] | None = None
    """From user ids to uint64. Each chunk then holds one range of these, whichever shards its users come from."""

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
            requests, user_ids = (
                histories.requests(users[rows], positions[rows], ages),
                shard.user_ids.take(users[rows]),
            )
            return Chunk(
                replace(requests, segments=self.segments(user_ids)) if self.segments else requests,
                user_ids,
                users[rows],
                Targets(targets.owners[own] - rows[0], targets.items[own], targets.is_repeat[own]),
                self.key(user_ids) if self.key else None,
            )

        even_cuts = np.linspace(0, len(users), -(-len(users) // size), endpoint=False, dtype=np.int64)
        cuts = np.unique(np.searchsorted(users, users[even_cuts]))
        return map(chunk, np.split(np.arange(len(users)), cuts)[1:]), int(picked.sum()) - len(kept)


def write_chunks(spark: SparkSession, events: Events, plan: RequestPlan, size: int, folder: StorePath) -> ChunkCounts:
    """Chunk `name` is then at `folder / name`."""

    def write(file: StorePath) -> tuple[list[str], list[int], np.ndarray]:
        chunks, without_history = plan.chunks(Shard.read(file), size)
        names, keys, counts = [], list[int](), np.array([0, 0, without_history])
        for number, chunk in enumerate(chunks):
            names.append(f"{number}-of-{file.name}")
            chunk.write(folder / names[-1])
            keys += [] if chunk.keys is None else chunk.keys[:: -(-size // _KEYS_A_CHUNK)].tolist()
            counts[:2] += len(chunk.requests), len(chunk.targets.items)
        return names, keys, counts

    by_shard, keys, counts = zip(*run_tasks(spark, "Making requests", write, events.shards), strict=True)
    found = ChunkCounts(list(chain.from_iterable(by_shard)), *np.sum(counts, axis=0).tolist())
    if not (plan.key and found.names):
        return found
    sample = np.sort(np.fromiter(chain.from_iterable(keys), np.uint64))
    cuts = sample[np.linspace(0, len(sample), -(-found.requests // size), endpoint=False, dtype=np.int64)[1:]]
    return replace(found, names=_deal_out(spark, folder, list(filter(None, by_shard)), cuts))


def _deal_out(spark: SparkSession, folder: StorePath, by_shard: list[list[str]], cuts: np.ndarray) -> list[str]:
    """Shuffles the shards' chunks into new ones, whose keys lie between the cuts."""

    def in_order(chunks: Iterable[Chunk]) -> tuple[Chunk, np.ndarray]:
        whole = Chunk.joined(list(chunks))
        return whole, np.argsort(whole.keys, kind="stable")  # type: ignore[arg-type]

    def send(batches: Batches) -> Iterator[Parcel]:
        for names in each(batches, by_shard):
            whole, order = in_order(Chunk.read(folder / name) for name in names)
            for bucket, rows in enumerate(np.split(order, np.searchsorted(whole.keys[order], cuts))):  # type: ignore[index]
                if len(rows):
                    yield Parcel(bucket, pa.table({"chunk": [pickle.dumps(whole.take(rows))]}))

    def receive(bucket: int, pieces: pa.Table) -> str:
        whole, order = in_order(map(pickle.loads, pieces["chunk"].to_pylist()))
        whole.take(order).write(folder / str(bucket))
        return str(bucket)

    return exchange("Dealing out requests", numbers(spark, len(by_shard)), send, len(cuts) + 1, receive)
