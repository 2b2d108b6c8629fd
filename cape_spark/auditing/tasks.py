"""The audit's tasks: search, count the sampled rows exactly, and compare every cut with that.

A popular item's untruncated row is as long as the catalog, so no task holds one. U and W are symmetric: a block of tail
items, counted against the sampled rows, is those rows' entries for that range of columns. Each block offers every
request its best candidates, and the best of all offers is exact.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.arrays import PAD, offsets_of
from cape_spark.auditing.cuts import Cut, renumbered
from cape_spark.auditing.exact import ColumnBlock, best_in_block, sums_in_block
from cape_spark.auditing.losses import Exact, Moments, Sampled, measure_losses
from cape_spark.auditing.sizes import RowSample
from cape_spark.backbone.stage import ModelStage
from cape_spark.log.chunks import Chunk
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.pooling import Recipe, make_pools
from cape_spark.ranking.tables import SEQUENCE, USER, Tables
from cape_spark.settings.lists import RecommendSettings
from cape_spark.spark.tasks import Batches, Parcel, exchange, task_slots
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.fingerprints import copy_file
from cape_spark.storage.paths import StorePath, open_path
from cape_spark.tables.blocks import Block, plan_blocks
from cape_spark.tables.build import to_sparse
from cape_spark.tables.delivery import deliver_spans
from cape_spark.tables.kernel import count_rows
from cape_spark.tables.packing import Corpus, pack_spans
from cape_spark.tables.spans import Product, Selection
from cape_spark.tables.top_n import UNCUT


@dataclass(frozen=True)
class Auditor:
    corpus: Corpus
    stage: ModelStage | None
    settings: RecommendSettings
    chunks: list[StorePath]
    work: StorePath

    def search(self, number: int) -> None:
        assert self.stage
        requests, catalog = Chunk.read(self.chunks[number]).requests, self.stage.catalog()
        # The tables are counted later, for these very beams. A beam alone reads none.
        inputs = Inputs(Tables(0, np.empty(0), {}), catalog.eligible, self.settings, catalog.trie)
        (beam,) = make_pools(inputs, requests, [Recipe()], self.stage.search(requests, 0))
        write_bundle(self.work / f"beam-{number}", beam._asdict())

    def history_items(self, number: int) -> np.ndarray:
        history = Chunk.read(self.chunks[number]).requests.history
        return np.unique(history[(history != PAD) & (history < self.corpus.items.items)])

    def count_exactly(self, spark: SparkSession, rows: np.ndarray, sample: RowSample) -> list[float]:
        """Saves each chunk's `Exact`, and returns the entries of the untruncated U and W."""
        size, head_size = self.corpus.items.items, self.corpus.items.head_size
        products = {
            table: (Product(table, Selection(head_size, size), Selection(0, size, rows)), UNCUT)
            for table in (USER, SEQUENCE)
        }
        packed = pack_spans(spark, self.corpus, products, self.work / "spans")
        slots = task_slots(spark)
        source, blocks_in = deliver_spans(
            spark, packed.stored, plan_blocks(packed.costs, head_size, size, slots, slots)
        )
        attempt = uuid4().hex  # another may have other chunks

        def send(batches: Batches) -> Iterator[Parcel | list[float]]:
            own = self._on_this_node(attempt)
            for block in blocks_in(batches):
                user, sequence = (_columns(block, table, size, rows) for table in (USER, SEQUENCE))
                yield [
                    sample.weights @ np.diff(table.offsets)[np.searchsorted(rows, sample.rows)]
                    for table in (user, sequence)
                ]
                yield from (own._offer(number, user, sequence, rows) for number in range(len(self.chunks)))

        results = exchange("Counting exact rows", source, send, len(self.chunks), self._choose)
        return np.sum([result for result in results if result], axis=0).tolist()

    def measure(
        self, tables: Callable[[], Tables], cuts: Sequence[Cut], shares: tuple[float, float], number: int
    ) -> Moments:
        """`shares` are the sampled shares of the head's targets and of the tail's."""
        chunk = Chunk.read(self.chunks[number])
        beam, saved = self._beam(number, chunk), self.work / f"exact-{number}"
        exact = Exact(**read_bundle(saved)) if saved.exists() else self._no_offers(beam)
        weights = 1 / share_of(chunk.targets.items, self.corpus.items.head_size, shares)
        trial = Sampled(chunk.requests, chunk.users, chunk.targets, weights, beam, exact)
        log_probs = partial(self.stage.engine().log_probs, chunk.requests) if self.stage else None
        return measure_losses(trial, tables(), self._recommendable(), self.settings, cuts, log_probs)

    def _on_this_node(self, attempt: str) -> "Auditor":
        """For reading the chunks and their beams, as every block does, from one copy a node."""
        beams = [self.work / f"beam-{number}" for number in range(len(self.chunks)) if self.stage]

        def download(local: Path) -> None:
            for file in (*self.chunks, *beams):
                copy_file(file, open_path(local) / file.name)

        folder = open_path(self.corpus.cache.folder(f"requests of {attempt}", download))
        return replace(self, chunks=[folder / file.name for file in self.chunks], work=folder)

    def _beam(self, number: int, chunk: Chunk) -> Pool:
        if self.stage:
            return Pool(**read_bundle(self.work / f"beam-{number}"))
        return Pool(*(np.empty((len(chunk.requests), 0), dtype) for dtype in (np.int32, np.float32, np.int8)))

    def _recommendable(self) -> np.ndarray:
        return self.stage.catalog().recommendable if self.stage else np.broadcast_to(True, self.corpus.items.items)

    def _offer(self, number: int, user: ColumnBlock, sequence: ColumnBlock, rows: np.ndarray) -> Parcel:
        """One block's entries for the chunk's beams, and its own best additions."""
        chunk = Chunk.read(self.chunks[number])
        requests, beam = renumbered(chunk.requests, rows), self._beam(number, chunk).items
        history = requests.history
        added = best_in_block(user, history, self.settings.expansion, beam, requests.seen, self._recommendable())
        items = np.hstack([beam, added])
        users = np.hstack([np.zeros_like(beam), sums_in_block(user, history, added)])
        evidence = sums_in_block(sequence, history, items) / np.count_nonzero(history != PAD, axis=1, keepdims=True)
        request, place = offered = np.nonzero((users > 0) | (evidence > 0))
        columns = {
            "request": request,
            "place": place,
            "item": items[offered],
            "users": users[offered],
            "evidence": evidence[offered],
        }
        return Parcel(number, pa.table(columns))

    def _choose(self, number: int, offers: pa.Table) -> None:
        exact = self._no_offers(beam := self._beam(number, Chunk.read(self.chunks[number])))
        offers = offers.sort_by([("request", "ascending"), ("users", "descending"), ("item", "ascending")])
        request, place, item, users, evidence = (column.to_numpy() for column in offers.columns)
        rank = np.arange(len(request)) - offsets_of(np.bincount(request))[request]
        chosen, in_beam = (users > 0) & (rank < self.settings.expansion), users == 0
        exact.added[request[chosen], rank[chosen]] = item[chosen]
        exact.evidence[request[chosen], beam.items.shape[1] + rank[chosen]] = evidence[chosen]
        exact.evidence[request[in_beam], place[in_beam]] = evidence[in_beam]
        write_bundle(self.work / f"exact-{number}", exact._asdict())

    def _no_offers(self, beam: Pool) -> Exact:
        (requests, places), count = beam.items.shape, self.settings.expansion
        return Exact(np.full((requests, count), PAD, np.int32), np.zeros((requests, places + count)))


def share_of(targets: np.ndarray, head_size: int, shares: tuple[float, float]) -> np.ndarray:
    return np.where((targets != PAD) & (targets < head_size), *shares)


def _columns(block: Block, table: str, item_count: int, rows: np.ndarray) -> ColumnBlock:
    """These rows' entries in the columns that are the block's items."""
    counted = count_rows(block.spans(table), block.start, item_count, UNCUT)
    places = np.zeros(item_count, np.int32)
    places[rows] = np.arange(len(rows))
    entries = to_sparse(counted._replace(neighbors=places[counted.neighbors]), len(rows)).tocsc()
    offsets, columns = entries.indptr.astype(np.int64), entries.indices.astype(np.int32)
    return ColumnBlock(offsets, columns, entries.data, block.start, block.stop)
