"""The task that makes one chunk's lists, and the one that sums them up."""

import os
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.labels import SEGMENT
from cape_spark.log.chunks import Chunk
from cape_spark.log.histories import Requests
from cape_spark.ranking.caps import capped_items
from cape_spark.ranking.exposure import Diagnostic
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import Lists
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import make_pools, scored_count
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.ranking.reasons import reasons
from cape_spark.ranking.tables import Tables
from cape_spark.recommending.diagnostics import Summary, diagnostics, summarize
from cape_spark.recommending.reuse import Reuse, ReuseCounts
from cape_spark.recommending.stored_pools import POOLS, Part, write_index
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
    reuse: Reuse | None = None

    def make_lists(self, number: int) -> Worker:
        chunk, inputs, lookup = Chunk.read(self.chunks[number]), self._inputs(), self.stage.lookup()
        requests, recipe, receipt = chunk.requests, self.ranker.recipe, {}
        if self.reuse:
            pool, scored, counts = self.reuse.make_pools(self.stage, self.ranker, inputs, chunk)
            part = scored.write(self.folder / POOLS, number, lookup)
            receipt = {"reuse": np.array(counts), "part": np.array(part, np.uint64)}
        else:
            (pool,) = make_pools(inputs, requests, [recipe], self.stage.search(requests, scored_count([recipe])))
        lists = self.ranker.rank(inputs, requests, pool)

        users, places = listed = np.nonzero(lists.items != PAD)
        because = reasons(inputs.tables, requests, lists)[listed]
        rows = {
            "user_id": chunk.user_ids.take(users),
            "rank": (places + 1).astype(np.int32),
            "item_id": lookup.ids.take(lists.items[listed]),
            "score": lists.score[listed],
            "log_prob": pa.array(lists.log_prob[listed], mask=np.isneginf(lists.log_prob[listed])),
            "cooccurrence": lists.cooccurrence[listed],
            "source": pa.array(_SOURCE_NAMES).take(lists.origin[listed]),
            "is_tail": lists.items[listed] >= inputs.tables.head_size,
            "because": lookup.ids.take(pa.array(because, mask=because == PAD)),
        }
        write_part(self.folder / RECOMMENDATIONS, number, pa.table(rows), use_dictionary=["rank", "source"])
        receipt |= {"faults": self._count_faults(inputs, requests, pool, lists)}
        write_bundle(self.receipts / str(number), summarize(pool, lists, inputs.tables.head_size)._asdict() | receipt)
        worker = partial(Worker, socket.gethostname(), os.getpid(), assigned_gpu())
        if not self.stage.backbone:
            return worker("cpu", 0)
        engine = self.stage.engine()
        return worker(str(engine.backbone.device), id(engine), engine.backbone.kernel_fault)

    def sum_up(self, skipped: dict[str, int]) -> tuple[list[Diagnostic], list[int]]:
        """Writes `diagnostics` and `popular`, and returns the former with the sums of `count_faults`."""
        inputs, settings, recipe = self._inputs(), self.stage.recommend, self.ranker.recipe
        others: dict[str, list[list[int]]] = defaultdict(list)

        def read_summary(number: int) -> Summary:
            receipt = read_bundle(self.receipts / str(number))
            for name in receipt.keys() - Summary._fields:
                others[name].append(receipt.pop(name).tolist())
            return Summary(**receipt)

        rows = diagnostics(
            map(read_summary, range(len(self.chunks))),
            settings.ranker,
            inputs.tables.head_size,
            recipe.allowed(inputs),
            self.ranker.has_backbone,
        )
        further: dict[str, float] = dict(skipped)
        if self.reuse:
            write_index(self.folder / POOLS, list(map(Part._make, others["part"])))
            lists = next(row.value for row in rows if row.metric == "lists")
            further |= ReuseCounts(*np.sum(others["reuse"], axis=0).tolist()).metrics(int(lists))
        rows += [Diagnostic(settings.ranker, "all", metric, float(value)) for metric, value in further.items()]
        write_part(self.folder / DIAGNOSTICS, 0, pa.Table.from_pylist([row._asdict() for row in rows]))
        write_part(self.folder / POPULAR, 0, self._popular(inputs))
        return rows, np.sum(others["faults"], axis=0).tolist()

    def _popular(self, inputs: Inputs) -> pa.Table:
        """The list for a user with no history; with segments, one for each."""
        names, recipe = inputs.segments and inputs.segments.segment_names, self.ranker.recipe
        count = len(names) if names else 1
        segments = np.arange(count, dtype=np.int32) if names else None
        nobody = Requests(np.empty((count, 0), np.int32), Ragged.from_lists([[]] * count), segments=segments)
        items = np.vstack([recipe.fallback(narrow, batch) for _, narrow, batch in inputs.by_segment(nobody)])
        items = capped_items(inputs, nobody, recipe, items)
        owners, places = listed = np.nonzero(items != PAD)
        rows = {
            "rank": (places + 1).astype(np.int32),
            "item_id": self.stage.lookup().ids.take(items[listed]),
            "is_tail": items[listed] >= inputs.tables.head_size,
        }
        return pa.table(rows | ({SEGMENT: names.take(owners)} if names else {}))

    def _count_faults(self, inputs: Inputs, requests: Requests, pool: Pool, lists: Lists) -> np.ndarray:
        settings, allowed = self.stage.recommend, self.ranker.recipe.allowed
        caps = [] if inputs.attributes is None else list(zip(inputs.attributes.T, inputs.limits, strict=False))
        if requests.segments is None:
            return count_faults(requests, pool, lists, allowed(inputs), settings.lock_first, caps)
        return np.sum(
            [
                count_faults(batch, pool.take(rows), lists.take(rows), allowed(narrow), settings.lock_first, caps)
                for rows, narrow, batch in inputs.by_segment(requests)
            ],
            axis=0,
        )

    def _inputs(self) -> Inputs:
        return Inputs.of(self.tables(), self.stage.catalog(), self.stage.recommend)
