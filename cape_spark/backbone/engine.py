"""Beam search and scoring for batches of requests. This is the one place where the model runs."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from cape_spark.arrays import PAD
from cape_spark.backbone.batches import Batch, run_batches
from cape_spark.backbone.branches import Branches
from cape_spark.backbone.lanes import to_device, to_host
from cape_spark.backbone.leaves import unseen_items
from cape_spark.backbone.load import Backbone
from cape_spark.backbone.prompts import Template
from cape_spark.backbone.scorer import Scorer
from cape_spark.backbone.search import search
from cape_spark.catalog.trie import Trie
from cape_spark.log.histories import Requests
from cape_spark.settings.lists import RecommendSettings

CPU_BATCH_BYTES = 2**28
GPU_BATCH_BYTES = 2**34
BYTES_PER_CANDIDATE = 48


class Engine:
    def __init__(self, backbone: Backbone, trie: Trie, recommend: RecommendSettings) -> None:
        self.backbone, self.trie, self.recommend = backbone, trie, recommend
        self.template = Template.fit(backbone.settings, backbone.tokenizer, trie)
        with torch.inference_mode():
            self.branches = Branches(backbone, trie, self.template)

    @torch.inference_mode()
    def within(self, items: np.ndarray) -> "Engine | None":
        """The engine of a run in which only these ascending items are eligible; None if it could list none."""
        if (trie := self.trie.within(items)) is None:
            return None
        engine = copy(self)
        engine.trie, engine.branches = trie, self.branches.within(trie)
        return engine

    def search(
        self, requests: Requests, added: int = 0, width: int | None = None, groups: int = 1, penalty: float = 0.0
    ) -> Iterator["Beams"]:
        """The beams of the requests that have a usable history, a batch at a time. Each lasts until the next is taken.

        `added` is about how many other items each request will have scored. `width` replaces `recommend.beam_width`,
        and `groups` and `penalty` make the search a diverse one.
        """
        histories, width = self.template.usable(requests.history), width or self.recommend.beam_width
        waiting = histories[:, -1] != PAD
        with self.backbone.lanes.taken():
            while waiting.any():
                slots = self._slots(width, added)
                run = partial(self._search, requests, slots, width, groups, penalty)
                for beams in run_batches(histories, np.flatnonzero(waiting), self._batch_size(width, slots), run):
                    waiting[beams.rows] = False
                    yield beams
                    beams.scorer = None  # or the caller would hold this batch's memory while the next one is searched
                width *= 2

    @torch.inference_mode()
    def log_probs(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        """ℓ of [requests, places] items, by teacher forcing. It is -inf without a history or a recommendable item."""
        log_probs, slots = np.full(items.shape, -np.inf, np.float32), self._slots(0, items.shape[1])

        def score(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            return batch.rows, self.score(self._scorer(batch, slots), batch.owners, items[batch.rows])

        histories = self.template.usable(requests.history)
        usable = np.flatnonzero(histories[:, -1] != PAD)
        with self.backbone.lanes.taken():
            for rows, scores in run_batches(histories, usable, self._batch_size(0, slots), score):
                log_probs[rows] = scores
        return log_probs

    @torch.inference_mode()
    def score(self, scorer: Scorer, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        """ℓ of each row of items after the prompt that `owners` gives it."""
        return to_host(scorer.score(*(to_device(array, self.backbone.device) for array in (owners, items))))

    @torch.inference_mode()
    def _search(self, requests: Requests, slots: int, width: int, groups: int, penalty: float, batch: Batch) -> "Beams":
        """The batch's beams, but for the requests that need a wider one."""
        scorer = self._scorer(batch, slots)
        levels = search(scorer, width, groups, penalty)
        seen = requests.seen.take(batch.rows)
        scorer.check_finite()
        items, counts = unseen_items(self.trie, to_host(levels[-1]), batch.owners, seen)
        available = len(self.trie.leaf_items) - seen.where(self.trie.recommendable[seen.values]).lengths
        full = np.flatnonzero(counts >= np.minimum(self.recommend.top_k, available))
        items = items[full, : counts[full].max(initial=1)]
        return Beams(self, scorer, levels, requests, batch.rows[full], batch.owners[full], items)

    def _scorer(self, batch: Batch, slots: int) -> Scorer:
        prompts = self.template.prompts(batch.histories)
        return Scorer(self.branches, self.backbone.model.encode(prompts, len(self.template.opening), slots))

    def _slots(self, width: int, added: int) -> int:
        """The most rows that one request takes."""
        return 1 + (width + added) * (self.trie.depth - 1 + len(self.template.suffix))

    def _batch_size(self, width: int, slots: int) -> int:
        if self.backbone.settings.batch_size:
            return self.backbone.settings.batch_size
        device, template = self.backbone.device, self.template
        budget = CPU_BATCH_BYTES
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            budget = min(GPU_BATCH_BYTES, memory // 4) // self.backbone.lanes.count
        history = self.recommend.history * (self.trie.depth + len(template.separator))
        tokens = len(template.opening) + history + len(template.closing) + slots
        token_bytes = self.backbone.model.bytes_per_token + 4 * int(self.trie.codebooks.lengths.max())
        search_bytes = width * int(self.trie.most_children.max()) * BYTES_PER_CANDIDATE
        return max(1, budget // (tokens * token_bytes + search_bytes))


@dataclass
class Beams:
    """One batch's beams. It keeps their prompts, so other items are scored without reading those again."""

    engine: Engine
    scorer: Scorer | None
    levels: list[torch.Tensor]
    requests: Requests
    rows: np.ndarray
    """The requests that these beams answer."""
    owners: np.ndarray
    items: np.ndarray
    """int32 [rows, places]: unseen and ascending, then `PAD`."""

    def score(self, items: np.ndarray) -> np.ndarray:
        """ℓ of [rows, places] items; -inf for one that has no semantic ID."""
        if self.scorer:
            with suppress(torch.OutOfMemoryError):
                return self.engine.score(self.scorer, self.owners, items)
        self.scorer = None
        return self.engine.log_probs(self.requests.take(self.rows), items)

    def lost_at(self, places: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The level, from 1, at which each item's prefix left the beam at its place in `rows`; 0 if it never did."""
        trie = self.engine.trie
        lineage = leaves = np.where(items == PAD, PAD, trie.leaf[items])
        lost_at = np.zeros(len(items), np.int32)
        for level in range(len(self.levels), 0, -1):
            kept = to_host(self.levels[level - 1])[self.owners[places]]
            lost_at[(kept != lineage[:, None]).all(axis=1)] = level
            lineage = trie.parent[lineage]
        return np.where(leaves == PAD, 1, lost_at)
