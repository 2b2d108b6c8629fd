"""The Spark plan for the tables: pack spans, count blocks of rows, and put the hot rows together.

A hot row has too many spans for one task. Each table's transpose is a table too, so each block counts its own items
against the hot ones, which yields the hot rows' entries for that range of columns with no work done twice. A piece
keeps N + 1 of them, so cutting the pieces together is exact. Entries among the hot items themselves are added up,
uncut, over the shards.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from pyspark.sql import SparkSession
from scipy import sparse

from cape_spark.errors import InputError
from cape_spark.log.shards import Shard
from cape_spark.ranking.tables import BACKWARD, FORWARD, HEAD, TAIL, Table, table_names, write_rows
from cape_spark.spark.tasks import run_partitions, run_tasks, task_slots
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath
from cape_spark.tables.blocks import Block, plan_blocks
from cape_spark.tables.delivery import deliver_spans
from cape_spark.tables.kernel import count_rows
from cape_spark.tables.packing import Bots, Corpus, pack_spans
from cape_spark.tables.spans import Product, Selection, weighted
from cape_spark.tables.top_n import UNCUT, cut_rows

_TRANSPOSED = {FORWARD: BACKWARD, BACKWARD: FORWARD}
MAX_BLOCKS = 100_000
_HOT = "hot_"
_PARALLEL_READS = 16
_HOT_EVENTS = (500_000, 4_000_000)  # at the largest window, the upper one also keeps a block's counts below 2³¹


@dataclass(frozen=True)
class Truncation:
    """What the cut did to one side of a table."""

    entries: int = 0
    rows_cut: int = 0
    mass_kept: int = 0
    mass: int = 0

    @staticmethod
    def of(table: Table) -> "Truncation":
        kept = int(table.counts.sum(dtype=np.int64))
        return Truncation(len(table.counts), int(np.count_nonzero(table.largest_dropped)), kept, int(table.total.sum()))

    def __add__(self, other: "Truncation") -> "Truncation":
        return Truncation(*(own + others for own, others in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class TableCounts:
    truncation: dict[str, Truncation]
    """By the table's name, with `head_` before it for the head columns."""
    bots: Bots
    blocks: int
    hot_rows: int


def count_tables(
    spark: SparkSession, corpus: Corpus, folder: StorePath, work: StorePath, only_rows: np.ndarray | None = None
) -> TableCounts:
    """Writes the tables into `folder`. With `only_rows`, all other rows are left empty."""
    settings, items, slots = corpus.settings, corpus.items, task_slots(spark)
    size, top_n, tables = items.items, settings.top_n, table_names(settings.timing)
    at_least = -(-items.events // settings.events_per_task) if settings.events_per_task else 1
    if at_least > MAX_BLOCKS:
        raise InputError(f"Counting would take more than {MAX_BLOCKS:,} tasks. Raise tables.events_per_task.")
    fewest, most = _HOT_EVENTS
    hot = items.items_above(min(settings.events_per_task or max(items.events // (3 * slots), fewest), most))
    sides = {TAIL: Selection(items.head_size, size)}
    if settings.head_neighbors:
        sides[HEAD] = Selection(0, items.head_size)
    first_column, hot_rows = min(side.start for side in sides.values()), Selection(0, hot, only_rows)

    products = {
        side + table: (Product(table, Selection(hot, size, only_rows), columns), top_n)
        for table in tables
        for side, columns in sides.items()
    }
    for table in tables if hot else ():
        products[_HOT + table] = (
            Product(_TRANSPOSED.get(table, table), Selection(max(hot, first_column), size), hot_rows),
            hot,
        )
    packed = pack_spans(spark, corpus, products, work)
    blocks = plan_blocks(packed.costs, hot, size, slots, at_least)
    plan = _Plan(tables, settings.window, sides, hot, size, top_n, folder, work / "pieces")

    def count_corner(number: int) -> None:
        sequences = corpus.sequences(Shard.read(corpus.events.shards[number]))
        for table in tables:
            spans = sequences.spans(Product(table, hot_rows, Selection(first_column, hot)))
            plan.save_pieces(table, f"shard-{number}", to_sparse(count_rows(spans, 0, hot, UNCUT), hot), 0, UNCUT)

    source, blocks_in = deliver_spans(spark, packed.stored, blocks)
    results = run_partitions("Counting co-occurrence", source, lambda own: map(plan.count_block, blocks_in(own)))
    if first_column < hot:
        run_tasks(spark, "Counting among hot items", count_corner, range(len(corpus.events.shards)))
    if hot:
        results += run_tasks(spark, "Joining hot rows", plan.join_hot_rows, tables)
    names = [side + table for side in sides for table in tables]
    truncation = {name: sum((result[name] for result in results if name in result), Truncation()) for name in names}
    return TableCounts(truncation, packed.bots, len(blocks), hot)


def to_sparse(table: Table, columns: int) -> sparse.csr_array:
    return sparse.csr_array((table.counts, table.neighbors, table.offsets), shape=(len(table.total), columns))


class _Plan(NamedTuple):
    tables: tuple[str, ...]
    window: int
    sides: dict[str, Selection]
    hot: int
    item_count: int
    top_n: int
    folder: StorePath
    pieces: StorePath

    def count_block(self, block: Block) -> dict[str, Truncation]:
        part, start = block.number + 1, block.start

        def count(table: str, kind: str, columns: int, top_n: int) -> Table:
            return count_rows(weighted(block.spans(kind + table), table, self.window), start, columns, top_n)

        truncation: dict[str, Truncation] = {}
        for table in self.tables:
            sides = {side: count(table, side, self.item_count, self.top_n) for side in self.sides}
            truncation |= self._write(table, part, start, sides)
            if self.hot:
                against_hot = to_sparse(count(table, _HOT, self.hot, UNCUT), self.hot)
                self.save_pieces(table, f"block-{part}", against_hot.T.tocsr(), start, self.top_n + 1)
        return truncation

    def save_pieces(self, table: str, name: str, hot_rows: sparse.csr_array, first_column: int, top_n: int) -> None:
        for side, (start, stop, _) in self.sides.items():
            start = max(start, first_column)
            if (piece := hot_rows[:, start - first_column : max(start, stop) - first_column].sorted_indices()).nnz:
                cut = cut_rows(piece.indptr, piece.indices + start, piece.data, top_n)
                write_bundle(self.pieces / (side + table) / name, cut._asdict())

    def join_hot_rows(self, table: str) -> dict[str, Truncation]:
        def pieces(side: str) -> Iterable[Table]:
            with ThreadPoolExecutor(_PARALLEL_READS) as pool:
                for arrays in pool.map(read_bundle, (self.pieces / (side + table)).children()):
                    yield Table(**arrays)

        return self._write(table, 0, 0, {side: self._join(pieces(side)) for side in self.sides})

    def _join(self, pieces: Iterable[Table]) -> Table:
        entries, total = [np.empty((3, 0), np.int32)], np.zeros(self.hot, np.int64)
        for piece in pieces:
            rows = np.repeat(np.arange(self.hot, dtype=np.int32), np.diff(piece.offsets))
            entries.append(np.array([rows, piece.neighbors, piece.counts]))
            total += piece.total
        rows, neighbors, counts = np.hstack(entries)
        whole = sparse.csr_array((counts.astype(np.int64), (rows, neighbors)), shape=(self.hot, self.item_count))
        if whole.nnz and whole.data.max() > UNCUT:
            raise InputError("Two items co-occur more than 2³¹ times, which a table cannot hold. Lower tables.window.")
        return cut_rows(whole.indptr, whole.indices, whole.data, self.top_n)._replace(total=total)

    def _write(self, table: str, part: int, first_row: int, sides: dict[str, Table]) -> dict[str, Truncation]:
        write_rows(self.folder / table, part, first_row, sides)
        return {side + table: Truncation.of(rows) for side, rows in sides.items()}
