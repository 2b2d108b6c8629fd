"""The item table: every item's event count and index, ranked without ever being in one place.

Items are cut into ranges of ids. Each range tells the driver only how many of its items have each count, and from that
alone follows where each range's items of each count begin.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import offsets_of, positions_of
from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.ids import IdLookup, encode, flat, order_key
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.sorting import group_by
from cape_spark.spark.tasks import Batches, Parcel, each, exchange, numbers, parcels, run_tasks, task_slots
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import read_table, write_part
from cape_spark.storage.paths import StorePath, open_path

MAX_ITEMS = 1_000_000_000
_SHARDS_PER_RANGE = 4  # each range is a part of the table, which every node reads


@dataclass(frozen=True)
class ItemCounts:
    items: int
    head_size: int
    event_counts: list[int]
    """The distinct event counts, largest first."""
    items_with_count: list[int]

    @property
    def events(self) -> int:
        return int(np.dot(self.event_counts, self.items_with_count))

    def items_above(self, events: int) -> int:
        """How many items have more events than this. They are the first indexes."""
        return sum(
            items for count, items in zip(self.event_counts, self.items_with_count, strict=True) if count > events
        )


def rank_items(
    spark: SparkSession,
    events: Events,
    split: Split,
    tail_share: float,
    folder: StorePath,
    work: StorePath,
    weights: Mapping[str, Callable[[Shard, np.ndarray], np.ndarray]],
) -> ItemCounts:
    """Writes the `items` table of the split's training events to `folder`.

    Each of `weights` is another column: each item's sum of the whole numbers that it gives a shard's marked events.
    """
    shards = events.shards
    range_count = min(len(shards), max(task_slots(spark), len(shards) // _SHARDS_PER_RANGE))
    boundaries = _id_boundaries(Shard.read(shards[0]).item_ids, range_count)

    def send(batches: Batches) -> Iterator[Parcel]:
        for file in each(batches, shards):
            shard = Shard.read(file)
            training = split.events(shard, Role.TRAIN)
            items, size = shard.items[training], len(shard.item_ids)
            sums = {name: np.bincount(items, weigh(shard, training), size) for name, weigh in weights.items()}
            counts = np.bincount(items, minlength=size)
            rows = pa.table({"item_id": shard.item_ids, "events": counts, **sums}).filter(counts > 0)
            ids = flat(rows["item_id"])
            cuts = [bisect_left(ids, boundary, key=lambda found: order_key(found.as_py())) for boundary in boundaries]
            yield from parcels(rows, [0, *cuts, len(rows)])

    def add_up(number: int, rows: pa.Table) -> tuple[int, np.ndarray, np.ndarray]:
        ids, places = encode(rows["item_id"])
        sums = {name: np.bincount(places, rows[name].to_numpy()).astype(np.int64) for name in ("events", *weights)}
        write_bundle(work / f"ids-{number}.arrow", {"ids": ids, **sums})
        return number, *np.unique(-sums["events"], return_counts=True)

    ranges = exchange("Counting items", numbers(spark, len(shards)), send, range_count, add_up)
    if not ranges:
        raise InputError(
            f"The split ({split.describe()}) leaves no events to count. Choose another evaluate.split or, if the log "
            "spans only hours, lower evaluate.refresh_hours."
        )
    negated = np.unique(np.concatenate([counts for _, counts, _ in ranges]))
    sizes = np.zeros(len(negated), np.int64)
    for _, counts, items in ranges:
        sizes[np.searchsorted(negated, counts)] += items
    if (item_count := int(sizes.sum())) > MAX_ITEMS:
        raise InputError(f"The log has {item_count:,} items, and the limit is {MAX_ITEMS:,}.")
    head_size = int(item_count * (1 - Fraction(str(tail_share))))  # as a float, 1 - 0.8 of 100 items would be 19

    next_index, first_indexes = offsets_of(sizes), []
    for number, counts, items in ranges:
        places = np.searchsorted(negated, counts)
        first_indexes.append((number, counts, next_index[places]))
        next_index[places] += items

    def number_items(task: tuple[int, np.ndarray, np.ndarray]) -> None:
        number, negated_counts, firsts = task
        found = read_bundle(work / f"ids-{number}.arrow")
        groups = group_by(np.searchsorted(negated_counts, -found["events"]), len(firsts))
        index = positions_of(firsts, groups.lengths).astype(np.int32)
        columns = {
            "index": index,
            "item_id": found["ids"].take(groups.values),
            "events": found["events"][groups.values],
        }
        columns |= {"is_tail": index >= head_size} | {name: found[name][groups.values] for name in weights}
        write_part(folder, number, pa.table(columns), use_dictionary=False)

    run_tasks(spark, "Numbering items", number_items, first_indexes)
    return ItemCounts(item_count, head_size, (-negated).tolist(), sizes.tolist())


def read_items(folder: StorePath, column: str) -> pa.Array:
    """One column of the `items` table, by index."""
    rows = read_table(folder, ["index", column])
    places = np.empty(len(rows), np.int64)
    places[rows["index"].to_numpy()] = np.arange(len(rows))
    return flat(rows[column]).take(places)


def map_item_lookup(folder: StorePath, cache: Cache) -> IdLookup:
    """From an item's id to its index, mapped from the node's one copy."""

    def fill(local: Path) -> None:
        write_bundle(open_path(local / "lookup"), IdLookup.of(read_items(folder, "item_id"))._asdict())

    return IdLookup(**read_bundle(open_path(cache.folder(f"lookup of {folder}", fill) / "lookup")))


def _id_boundaries(sample: pa.Array, ranges: int) -> list[Any]:
    """Users are sharded by hash, so any one shard's sorted ids are a fair sample."""
    return [order_key(sample[len(sample) * cut // ranges].as_py()) for cut in range(1, ranges)]
