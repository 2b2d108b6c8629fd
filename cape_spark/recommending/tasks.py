"""The task that makes one chunk's lists, and the one that sums them up."""

import os
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.stage import ModelStage
from cape_spark.log.chunks import Chunk
from cape_spark.log.histories import Requests
from cape_spark.ranking.exposure import Diagnostic
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin
from cape_spark.ranking.pooling import make_pools, scored_count
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.ranking.tables import Tables
from cape_spark.recommending.diagnostics import Summary, diagnostics, summarize
from cape_spark.recommending.validity import count_faults
from cape_spark.runs.record import DIAGNOSTICS, POPULAR, RECOMMENDATIONS
from cape_spark.spark.devices import assigned_gpu
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import StorePath

_SOURCE_NAMES = [source.name.lower() for source in Origin]


@dataclass(frozen=True)
class Worker:
    """Who made a chunk."""

    host: str
    process: int
    gpu_address: str | None
    device: str
    model: int
    """Equal for chunks that one loaded copy of the model served."""
    kernel_fault: str | None = None
    """Why plain torch ran in place of the GPU's kernels."""


def kernel_notes(workers: Iterable[Worker]) -> list[str]:
    """The summary's lines for GPUs whose kernels failed their check."""
    faults = sorted({worker.kernel_fault for worker in workers if worker.kernel_fault})
    return [f"Plain torch ran in place of the GPU kernels, which is slower: {fault}" for fault in faults]


@dataclass(frozen=True)
class ListMaker:
    stage: ModelStage
    ranker: Ranker
    tables: Callable[[], Tables]
    chunks: list[StorePath]
    folder: StorePath
    receipts: StorePath

    def make_lists(self, number: int) -> Worker:
        chunk, inputs, lookup = Chunk.read(self.chunks[number]), self._inputs(), self.stage.lookup()
        recipe = self.ranker.recipe
        (pool,) = make_pools(
            inputs, chunk.requests, [recipe], self.stage.search(chunk.requests, scored_count([recipe]))
        )
        lists = self.ranker.rank(inputs, chunk.requests, pool)

        users, places = listed = np.nonzero(lists.items != PAD)
        rows = {
            "user_id": chunk.user_ids.take(users),
            "rank": (places + 1).astype(np.int32),
            "item_id": lookup.ids.take(lists.items[listed]),
            "score": lists.score[listed],
            "log_prob": pa.array(lists.log_prob[listed], mask=np.isneginf(lists.log_prob[listed])),
            "cooccurrence": lists.cooccurrence[listed],
            "source": pa.array(_SOURCE_NAMES).take(lists.origin[listed]),
            "is_tail": lists.items[listed] >= inputs.tables.head_size,
        }
        write_part(self.folder / RECOMMENDATIONS, number, pa.table(rows), use_dictionary=["rank", "source"])
        faults = count_faults(chunk.requests, pool, lists, recipe.allowed(inputs), self.stage.recommend.lock_first)
        write_bundle(
            self.receipts / str(number), summarize(pool, lists, inputs.tables.head_size)._asdict() | {"faults": faults}
        )
        worker = partial(Worker, socket.gethostname(), os.getpid(), assigned_gpu())
        if not self.stage.backbone:
            return worker("cpu", 0)
        engine = self.stage.engine()
        return worker(str(engine.backbone.device), id(engine), engine.backbone.kernel_fault)

    def sum_up(self, skipped: dict[str, int]) -> tuple[list[Diagnostic], list[int]]:
        """Writes `diagnostics` and `popular`, and returns the former with the sums of `count_faults`."""
        inputs, lookup, recipe = self._inputs(), self.stage.lookup(), self.ranker.recipe
        settings, faults = self.stage.recommend, []

        def read_summary(number: int) -> Summary:
            receipt = read_bundle(self.receipts / str(number))
            faults.append(receipt.pop("faults").copy())
            return Summary(**receipt)

        rows = diagnostics(
            map(read_summary, range(len(self.chunks))),
            settings.ranker,
            inputs.tables.head_size,
            recipe.allowed(inputs),
            self.ranker.has_backbone,
        )
        rows += [Diagnostic(settings.ranker, "all", metric, float(count)) for metric, count in skipped.items()]
        write_part(self.folder / DIAGNOSTICS, 0, pa.Table.from_pylist([row._asdict() for row in rows]))
        (popular,) = recipe.fallback(inputs, Requests(np.empty((1, 0), np.int32), Ragged.from_lists([[]])))
        popular = popular[popular != PAD]
        ranks = np.arange(1, len(popular) + 1, dtype=np.int32)
        write_part(
            self.folder / POPULAR,
            0,
            pa.table(
                {"rank": ranks, "item_id": lookup.ids.take(popular), "is_tail": popular >= inputs.tables.head_size}
            ),
        )
        return rows, np.sum(faults, axis=0).tolist()

    def _inputs(self) -> Inputs:
        catalog = self.stage.catalog()
        return Inputs(self.tables(), catalog.eligible, self.stage.recommend, catalog.trie)
