"""Gets each block its rows' spans from all shards, while the reads from the store grow only in step with the tasks.

Shards that are few, or on the only machine's disk, are mapped whole from one copy a node. Otherwise each is read once,
cut by block, and sent through Spark's shuffle. No pair is ever written or shuffled.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from cape_spark.spark.devices import is_local
from cape_spark.spark.job_settings import BATCH_ROWS, cloned
from cape_spark.spark.tasks import Batches, Cargo, each, numbers, shuffle, task_slots, unload
from cape_spark.tables.blocks import Block
from cape_spark.tables.stored import StoredSpans

_MOST_MAPPED_SHARDS = 8
_MOST_SHARDS_PER_SENDER = 4  # more make fewer and larger cells, and a sender holds them all
_CELLS_PER_BATCH = "4"  # Spark would otherwise hold all of a block's spans in one batch, outside its heap


class Delivery(NamedTuple):
    source: DataFrame
    blocks_in: Callable[[Batches], Iterator[Block]]
    """The blocks in one partition of `source`."""


def deliver_spans(spark: SparkSession, stored: StoredSpans, blocks: list[tuple[int, int]]) -> Delivery:
    """`blocks` are consecutive ranges of rows."""
    is_at_hand = stored.folder.is_local and is_local(spark.sparkContext.master)
    return (_mapped if is_at_hand or len(stored.bases) <= _MOST_MAPPED_SHARDS else _shuffled)(spark, stored, blocks)


def _mapped(spark: SparkSession, stored: StoredSpans, blocks: list[tuple[int, int]]) -> Delivery:
    def blocks_in(batches: Batches) -> Iterator[Block]:
        shards = {shard: stored.read(shard, cached=True) for shard in range(len(stored.bases))}
        columns = stored.map_columns(lambda: (own.columns for packed in shards.values() for own in packed))
        for number in each(batches, range(len(blocks))):
            (slices,) = stored.cut(shards, list(blocks[number]))
            yield Block(number, *blocks[number], slices, columns)

    return Delivery(numbers(spark, len(blocks)), blocks_in)


def _shuffled(spark: SparkSession, stored: StoredSpans, blocks: list[tuple[int, int]]) -> Delivery:
    shards = range(len(stored.bases))
    size = min(-(-len(shards) // task_slots(spark)), _MOST_SHARDS_PER_SENDER)
    edges = sorted({edge for block in blocks for edge in block})

    def send(batches: Batches) -> Iterator[Cargo]:
        for first in each(batches, shards[::size]):
            held = {shard: stored.read(shard) for shard in shards[first : first + size]}
            with (stored.folder / f"columns-{first}").writing() as stream:  # the shuffle waits for all senders
                stream.writelines(own.columns for packed in held.values() for own in packed)
            for number, slices in enumerate(stored.cut(held, edges)):
                if slices or not first:  # a block with no spans still has rows to write
                    yield Cargo(number, slices)

    def read_columns() -> Iterator[np.ndarray]:
        return (np.frombuffer((stored.folder / f"columns-{first}").read(), np.int32) for first in shards[::size])

    def blocks_in(batches: Batches) -> Iterator[Block]:
        if cargo := list(unload(batches)):
            number, slices = cargo[0].bucket, [piece for _, pieces in cargo for piece in pieces]
            yield Block(number, *blocks[number], slices, stored.map_columns(read_columns))

    senders = numbers(cloned(spark, {BATCH_ROWS: _CELLS_PER_BATCH}), len(shards[::size]))
    return Delivery(shuffle(senders, send, max(1, len(blocks))), blocks_in)
