"""The Spark stage that packs every shard's spans, for whichever products are to be counted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.arrays import offsets_of
from cape_spark.catalog.items import ItemCounts, map_item_lookup
from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import TableSettings
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import StorePath
from cape_spark.tables.blocks import counting_costs
from cape_spark.tables.spans import Product, Sequences
from cape_spark.tables.stored import StoredSpans, write_spans

_NAMED_BOTS = 20


@dataclass(frozen=True)
class Corpus:
    """What tables are counted from: a split's training events, and their item table."""

    events: Events
    split: Split
    items: ItemCounts
    items_folder: StorePath
    settings: TableSettings
    cache: Cache

    def sequences(self, shard: Shard) -> Sequences:
        training = self.split.events(shard, Role.TRAIN)
        indexes = map_item_lookup(self.items_folder, self.cache).find(shard.item_ids)
        visits = shard.visits[training] if len(shard.visits) else shard.visits
        events = shard.by_user(shard.items, training)
        times = shard.times[training] if self.settings.timing else shard.times[:0]
        return Sequences(events, times, visits, indexes, self.settings.window, self.settings.max_user_items)


@dataclass(frozen=True)
class Bots:
    """The users who were left out for having too many distinct items."""

    users: int
    events: int
    user_ids: list[str]
    """The first few."""


class PackedSpans(NamedTuple):
    stored: StoredSpans
    costs: np.ndarray
    """Of counting all products, for each cell of the grid."""
    bots: Bots


def pack_spans(
    spark: SparkSession, corpus: Corpus, products: Mapping[str, tuple[Product, int]], work: StorePath
) -> PackedSpans:
    """`products` holds, under names of the caller's choice, each product and the most entries that its rows keep."""
    shards, item_count = corpus.events.shards, corpus.items.items
    folder = work / f"spans-{uuid4().hex}"  # a retry on other slots packs other spans than the nodes have cached

    def pack(number: int) -> tuple[list[int], np.ndarray, Bots]:
        shard = Shard.read(shards[number])
        sequences = corpus.sequences(shard)
        packed = {name: sequences.pack(product) for name, (product, _) in products.items()}
        write_spans(folder, number, packed)
        costs = [
            counting_costs(packed[name], item_count, top_n / len(shards), product.table)
            for name, (product, top_n) in products.items()
        ]
        named = shard.user_ids.take(sequences.bots[:_NAMED_BOTS]).to_pylist()
        return (
            [len(own.columns) for own in packed.values()],
            np.sum(costs, axis=0),
            Bots(len(sequences.bots), sequences.bot_events, list(map(str, named))),
        )

    column_counts, costs, found = zip(*run_tasks(spark, "Packing sequences", pack, range(len(shards))), strict=True)
    named = sorted(user for bots in found for user in bots.user_ids)[:_NAMED_BOTS]
    bots = Bots(sum(bots.users for bots in found), sum(bots.events for bots in found), named)
    if bots.events > corpus.settings.max_bot_share * corpus.items.events:
        raise InputError(
            f"Users with more than {corpus.settings.max_user_items:,} distinct items ({', '.join(named)}) hold "
            f"{bots.events / corpus.items.events:.1%} of the events. Raise tables.max_user_items to count them, "
            "or tables.max_bot_share to leave them out."
        )
    bases = offsets_of(np.ravel(column_counts))[:-1].reshape(len(shards), len(products))
    return PackedSpans(StoredSpans(folder, tuple(products), bases, corpus.cache), np.sum(costs, axis=0), bots)
