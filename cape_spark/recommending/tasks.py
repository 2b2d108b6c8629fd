"""The task that makes one chunk's lists, and the one that sums them up."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cape_spark.arrays import PAD
from cape_spark.backbone.stage import ModelStage
from cape_spark.log.chunks import Chunk
from cape_spark.ranking.exposure import Diagnostic
from cape_spark.ranking.pool import Source
from cape_spark.ranking.rankers import make_ranker
from cape_spark.ranking.tables import Tables
from cape_spark.recommending.diagnostics import Summary, diagnostics, summarize
from cape_spark.recommending.validity import count_faults
from cape_spark.runs.record import DIAGNOSTICS, POPULAR, RECOMMENDATIONS
from cape_spark.spark.devices import assigned_gpu, task_device
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import StorePath

_SOURCE_NAMES = [source.name.lower() for source in Source]


@dataclass(frozen=True)
class Worker:
    """Who made a chunk."""

    host: str
    process: int
    gpu_address: str | None
    device: str
    model: int
    """Equal for chunks that one loaded copy of the model served."""


@dataclass(frozen=True)
class ListMaker:
    stage: ModelStage
    tables: Callable[[], Tables]
    head_size: int
    chunks: list[StorePath]
    folder: StorePath
    receipts: StorePath

    def make_lists(self, number: int) -> Worker:
        chunk, engine, (lookup, trie) = Chunk.read(self.chunks[number]), self.stage.engine(), self.stage.catalog()
        ranker = make_ranker(self.tables(), trie.recommendable, self.stage.recommend)
        (pool,) = engine.pools(chunk.requests, [ranker.expand])
        lists = ranker.rank(chunk.requests, pool)

        users, places = listed = np.nonzero(lists.items != PAD)
        rows = {
            "user_id": chunk.user_ids.take(users),
            "rank": (places + 1).astype(np.int32),
            "item_id": lookup.ids.take(lists.items[listed]),
            "score": lists.score[listed],
            "log_prob": lists.log_prob[listed],
            "cooccurrence": lists.cooccurrence[listed],
            "source": pa.array(_SOURCE_NAMES).take(lists.source[listed]),
            "is_tail": lists.items[listed] >= self.head_size,
        }
        write_part(self.folder / RECOMMENDATIONS, number, pa.table(rows))
        faults = count_faults(chunk.requests, pool, lists, trie, self.stage.recommend.lock_first)
        write_bundle(self.receipts / str(number), summarize(pool, lists, self.head_size)._asdict() | {"faults": faults})
        return Worker(
            socket.gethostname(), os.getpid(), assigned_gpu(), task_device(self.stage.backbone.device), id(engine)
        )

    def sum_up(self, skipped: dict[str, int]) -> tuple[list[Diagnostic], list[int]]:
        """Writes `diagnostics` and `popular`, and returns the former with the sums of `count_faults`."""
        lookup, trie = self.stage.catalog()
        settings, faults = self.stage.recommend, []

        def read_summary(number: int) -> Summary:
            receipt = read_bundle(self.receipts / str(number))
            faults.append(receipt.pop("faults").copy())
            return Summary(**receipt)

        rows = diagnostics(
            map(read_summary, range(len(self.chunks))), settings.ranker, self.head_size, trie.recommendable
        )
        rows += [Diagnostic(settings.ranker, "all", metric, float(count)) for metric, count in skipped.items()]
        write_part(self.folder / DIAGNOSTICS, 0, pa.Table.from_pylist([row._asdict() for row in rows]))
        popular = trie.most_popular(settings.top_k)
        ranks = np.arange(1, len(popular) + 1, dtype=np.int32)
        write_part(
            self.folder / POPULAR,
            0,
            pa.table({"rank": ranks, "item_id": lookup.ids.take(popular), "is_tail": popular >= self.head_size}),
        )
        return rows, np.sum(faults, axis=0).tolist()
