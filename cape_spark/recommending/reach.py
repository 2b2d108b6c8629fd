"""How far tonight's catalog covers the log, and a sample of the lists: what the checks judge a night by."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from cape_spark.catalog.catalog import Catalog
from cape_spark.log.chunks import Pick
from cape_spark.log.events import Events
from cape_spark.log.ids import MISSING, as_type, flat, hash_as_text
from cape_spark.log.moments import Clock
from cape_spark.log.shards import Shard
from cape_spark.runs.list_sample import LIST, LISTS, PLACES, USERS, ListSample
from cape_spark.spark.tasks import run_tasks, task_slots
from cape_spark.storage.paths import StorePath

RECENT_DAYS = 28
_SEED = 2**42


class Reach(NamedTuple):
    recommendable_items: int
    unrecommendable_items: int
    eligible_items: int
    events_in_tables: float
    recent_unrecommendable: float
    """The share of recent events whose item cannot be recommended. Without dates, each user's last is recent."""
    recent_without_semantic_id: float


class SampledUsers(NamedTuple):
    """The users with the lowest hashes among those who get a list."""

    ids: pa.Array
    last_events: np.ndarray

    def lowest(self) -> "SampledUsers":
        order = np.argsort(_hashes(self.ids))[:USERS]
        return SampledUsers(self.ids.take(order), self.last_events[order])


def measure_reach(
    spark: SparkSession,
    events: Events,
    newest: float,
    catalog: Callable[[], Catalog],
    allowed: Callable[[], np.ndarray],
    table_items: int,
    pick: Pick | None,
) -> tuple[Reach, SampledUsers]:
    since = newest - RECENT_DAYS * 86_400 * Clock.of(newest, "UTC").ticks_per_second

    def look(file: StorePath) -> tuple[np.ndarray, np.ndarray, SampledUsers]:
        shard, (lookup, eligible, trie, *_), listable = Shard.read(file), catalog(), allowed()
        found = lookup.find(shard.item_ids)
        found = np.where(found == MISSING, len(lookup.ids), found)
        counted = shard.by_user(np.arange(len(shard.items)), shard.counted)
        users = np.flatnonzero(counted.lengths)
        lasts = counted.values[counted.offsets[users + 1] - 1]
        recent = found[shard.items[shard.counted & (shard.times >= since) if since < newest else lasts]]
        sums = [
            np.count_nonzero((found < table_items)[shard.items[shard.counted]]),
            len(recent),
            np.count_nonzero(~listable[recent]),
            np.count_nonzero(trie.semantic_id[recent] < 0) if trie else 0,
        ]
        items = [np.count_nonzero(listable), np.count_nonzero(~listable[:-1]), np.count_nonzero(eligible)]
        ids = shard.user_ids.take(users)
        picked = np.flatnonzero(pick(ids, found[shard.items[lasts]])) if pick else np.arange(len(ids))
        return np.array(items), np.array(sums), SampledUsers(ids.take(picked), shard.times[lasts[picked]]).lowest()

    items, sums, samples = zip(*run_tasks(spark, "Measuring the catalog's reach", look, events.shards), strict=True)
    known, recent, unlistable, without_id = np.sum(sums, axis=0).tolist()
    shares = known / events.counts.events, unlistable / (recent or 1), without_id / (recent or 1)
    ids, last_events = zip(*samples, strict=True)
    sampled = SampledUsers(pa.concat_arrays(ids), np.concatenate(last_events)).lowest()
    return Reach._make([*items[0].tolist(), *shares]), sampled


def sample_lists(spark: SparkSession, parts: list[StorePath], sampled: SampledUsers, recipe: str) -> ListSample:
    ids = sampled.ids.take(np.arange(min(LISTS, len(sampled.ids))))

    def read(part: StorePath) -> np.ndarray:
        with part.open() as stream:
            rows = pq.ParquetFile(stream).read(["user_id", "rank", "item_id"], use_threads=False)
        users = flat(rows["user_id"])
        rows = rows.append_column("place", pc.index_in(users, as_type(ids, users.type)))
        rows = rows.filter(pc.field("place").is_valid() & (pc.field("rank") <= PLACES))
        items = hash_as_text(flat(rows["item_id"]), _SEED) % np.uint64(2**16 - 1) + np.uint64(1)
        return np.array([rows["place"].to_numpy(), rows["rank"].to_numpy() - 1, items.astype(np.int32)], np.int32)

    places, ranks, items = np.hstack(run_tasks(spark, "Sampling the lists", read, parts, task_slots(spark)))
    lists = np.zeros(len(ids), LIST)
    lists["last_event"], lists["items"][places, ranks] = sampled.last_events[: len(ids)], items
    return ListSample.of(recipe, _hashes(sampled.ids), lists)


def _hashes(user_ids: pa.Array) -> np.ndarray:
    return (hash_as_text(user_ids, _SEED) >> np.uint64(32)).astype(np.uint32)
