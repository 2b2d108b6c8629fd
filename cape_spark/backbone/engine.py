"""From requests to scored pools. This is the one place where the model runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from cape_spark.arrays import PAD, Ragged, offsets_of, positions_of
from cape_spark.backbone.batches import Batch, run_batches
from cape_spark.backbone.branches import Branches
from cape_spark.backbone.load import Backbone
from cape_spark.backbone.prompts import Template
from cape_spark.backbone.scorer import Scorer
from cape_spark.backbone.search import search
from cape_spark.catalog.trie import Trie
from cape_spark.log.histories import Requests
from cape_spark.ranking.expansion import Expander
from cape_spark.ranking.pool import Pool, Source
from cape_spark.settings.lists import RecommendSettings

CPU_BATCH_BYTES = 2**28
GPU_BATCH_BYTES = 2**34
BYTES_PER_CANDIDATE = 48


@dataclass(frozen=True)
class Task:
    requests: Requests
    expanders: Sequence[Expander]
    targets: np.ndarray | None
    width: int
    groups: int = 1
    penalty: float = 0.0


class Answer(NamedTuple):
    """What some of a task's requests got."""

    rows: np.ndarray
    pools: list[Pool]
    lost_at: np.ndarray


class Engine:
    def __init__(self, backbone: Backbone, trie: Trie, recommend: RecommendSettings) -> None:
        self.backbone, self.trie, self.recommend = backbone, trie, recommend
        self.template = Template.fit(backbone.settings, backbone.tokenizer, trie)
        with torch.inference_mode():
            self.branches = Branches(backbone, trie, self.template)

    def pools(
        self,
        requests: Requests,
        expanders: Sequence[Expander] = (),
        *,
        width: int | None = None,
        groups: int = 1,
        penalty: float = 0.0,
    ) -> list[Pool]:
        """One pool for each expander, from one search; with no expanders, one pool that holds the beam alone.

        `width` replaces `recommend.beam_width`. `groups` and `penalty` make the search a diverse one.
        """
        return self._answer(Task(requests, expanders, None, width or self.recommend.beam_width, groups, penalty)).pools

    def trace(
        self, requests: Requests, expanders: Sequence[Expander], targets: np.ndarray
    ) -> tuple[list[Pool], np.ndarray]:
        """The pools, and the level, from 1, at which each target's prefix left the beam: 0 if it never did."""
        answer = self._answer(Task(requests, expanders, targets, self.recommend.beam_width))
        return answer.pools, answer.lost_at

    @torch.inference_mode()
    def log_probs(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        """ℓ of [requests, places] items, by teacher forcing. It is -inf without a history or a recommendable item."""
        items = np.where(self.trie.recommendable[items], items, PAD)
        log_probs = np.full(items.shape, -np.inf, np.float32)
        slots = self._slots(0, items.shape[1])

        def score(batch: Batch) -> None:
            log_probs[batch.rows] = self._score(self._scorer(batch, slots), batch.owners, items[batch.rows])

        histories = self.template.usable(requests.history)
        run_batches(histories, np.flatnonzero(histories[:, -1] != PAD), self._batch_size(0, slots), score)
        return log_probs

    @torch.inference_mode()
    def _answer(self, task: Task) -> Answer:
        histories = self.template.usable(task.requests.history)
        answers = [self._popular(task, np.flatnonzero(histories[:, -1] == PAD))]
        waiting = np.flatnonzero(histories[:, -1] != PAD)
        while len(waiting):
            found = self._search_all(task, histories, waiting)
            answers += found
            waiting = np.setdiff1d(waiting, np.concatenate([answer.rows for answer in found]))
            task = replace(task, width=2 * task.width)
        return _joined(answers)

    def _search_all(self, task: Task, histories: np.ndarray, rows: np.ndarray) -> list[Answer]:
        slots = self._slots(task.width, len(task.expanders) * self.recommend.expansion)
        batch_size = self._batch_size(task.width, slots)
        return run_batches(histories, rows, batch_size, lambda batch: self._search(task, batch, slots))

    def _search(self, task: Task, batch: Batch, slots: int) -> Answer:
        """Answer the batch's requests, but for those that need a wider beam."""
        scorer = self._scorer(batch, slots)
        levels = search(scorer, task.width, task.groups, task.penalty)
        seen = task.requests.seen.take(batch.rows)
        beam = _without(self._items_at(levels[-1].cpu().numpy()).take(batch.owners), seen)

        available = len(self.trie.leaf_items) - seen.where(self.trie.recommendable[seen.values]).lengths
        full = np.flatnonzero(beam.lengths >= np.minimum(self.recommend.top_k, available))
        rows, owners, beam_items = batch.rows[full], batch.owners[full], _padded(beam.take(full))

        requests = task.requests.take(rows)
        additions = [expand(requests, beam_items) for expand in task.expanders] or [beam_items[:, :0]]
        log_probs = self._score(scorer, owners, np.hstack([beam_items, *additions]))
        ends = np.cumsum([part.shape[1] for part in (beam_items, *additions)])
        beam_log_probs, *added_log_probs = np.split(log_probs, ends[:-1], axis=1)

        # The beam's items are in order of index, which a stable sort keeps among equals.
        order = np.argsort(-beam_log_probs, axis=1, kind="stable")
        beam_items, beam_log_probs = (np.take_along_axis(part, order, 1) for part in (beam_items, beam_log_probs))
        pools = []
        for added, scores in zip(additions, added_log_probs, strict=True):
            source = np.full((len(rows), ends[0] + added.shape[1]), Source.COOCCURRENCE, np.int8)
            source[:, : ends[0]] = Source.BEAM
            pools.append(Pool(np.hstack([beam_items, added]), np.hstack([beam_log_probs, scores]), source))
        lost_at = np.zeros_like(rows) if task.targets is None else self._lost_at(levels, owners, task.targets[rows])
        return Answer(rows, pools, lost_at)

    def _scorer(self, batch: Batch, slots: int) -> Scorer:
        prompts = self.template.prompts(batch.histories)
        return Scorer(self.branches, self.backbone.model.encode(prompts, len(self.template.opening), slots))

    def _score(self, scorer: Scorer, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        rows, places = np.nonzero(items != PAD)
        leaves = self.branches.tensor(self.trie.leaf[items[rows, places]])
        log_probs = np.full(items.shape, -np.inf, np.float32)
        log_probs[rows, places] = scorer.score(self.branches.tensor(owners[rows]), leaves).cpu().numpy()
        return log_probs

    def _items_at(self, leaves: np.ndarray) -> Ragged:
        """The distinct items of each row of leaves, ascending."""
        owners, places = np.nonzero(leaves != PAD)
        items = self.trie.items_at(leaves[owners, places])
        keys = np.sort(np.repeat(owners, items.lengths) << 32 | items.values)
        keys = keys[np.diff(keys, prepend=PAD) > 0]
        return Ragged(offsets_of(np.bincount(keys >> 32, minlength=len(leaves))), keys.astype(np.int32))

    def _lost_at(self, levels: list[torch.Tensor], owners: np.ndarray, targets: np.ndarray) -> np.ndarray:
        nodes = np.where(targets == PAD, PAD, self.trie.leaf[targets])
        lost_at = np.zeros(len(targets), np.int32)
        lineage = nodes
        for level in range(len(levels), 0, -1):
            lost_at[(levels[level - 1].cpu().numpy()[owners] != lineage[:, None]).all(axis=1)] = level
            lineage = self.trie.parent[lineage]
        return np.where(nodes == PAD, 1, lost_at)

    def _popular(self, task: Task, rows: np.ndarray) -> Answer:
        """The most popular items that each request has not seen."""
        seen, top_k = task.requests.seen.take(rows), self.recommend.top_k
        popular = self.trie.most_popular(top_k + int(seen.lengths.max(initial=0)))
        lengths = np.minimum(top_k + seen.lengths, len(popular))
        candidates = Ragged(offsets_of(lengths), popular[positions_of(np.zeros_like(lengths), lengths)])
        items = _padded(_without(candidates, seen))[:, :top_k]
        log_probs = np.where(items == PAD, -np.inf, 0).astype(np.float32)
        pool = Pool(items, log_probs, np.full(items.shape, Source.POPULAR, np.int8))
        return Answer(rows, [pool] * max(len(task.expanders), 1), np.ones_like(rows))

    def _slots(self, width: int, added: int) -> int:
        """The most rows that one request takes."""
        return 1 + (width + added) * (self.trie.depth - 1 + len(self.template.suffix))

    def _batch_size(self, width: int, slots: int) -> int:
        if self.backbone.settings.batch_size:
            return self.backbone.settings.batch_size
        device, template = self.backbone.device, self.template
        budget = CPU_BATCH_BYTES
        if device.type == "cuda":
            budget = min(GPU_BATCH_BYTES, torch.cuda.get_device_properties(device).total_memory // 4)
        history = self.recommend.history * (self.trie.depth + len(template.separator))
        tokens = len(template.opening) + history + len(template.closing) + slots
        token_bytes = self.backbone.model.bytes_per_token + 4 * int(self.trie.codebooks.lengths.max())
        search_bytes = width * int(self.trie.most_children.max()) * BYTES_PER_CANDIDATE
        return max(1, budget // (tokens * token_bytes + search_bytes))


def _without(items: Ragged, seen: Ragged) -> Ragged:
    seen_keys = np.append(seen.owners << 32 | seen.values, np.iinfo(np.int64).max)
    keys = items.owners << 32 | items.values
    return items.where(seen_keys[np.searchsorted(seen_keys, keys)] != keys)


def _padded(items: Ragged) -> np.ndarray:
    used = np.arange(items.lengths.max(initial=1)) < items.lengths[:, None]
    padded = np.full(used.shape, PAD, np.int32)
    padded[used] = items.values
    return padded


def _joined(answers: list[Answer]) -> Answer:
    """One answer for all the rows, in order."""
    count = sum(len(answer.rows) for answer in answers)
    pools, lost_at = [], np.zeros(count, np.int32)
    for parts in zip(*(answer.pools for answer in answers), strict=True):
        shape = (count, max(part.items.shape[1] for part in parts))
        pool = Pool(np.full(shape, PAD, np.int32), np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int8))
        for answer, part in zip(answers, parts, strict=True):
            place = np.s_[answer.rows, : part.items.shape[1]]
            pool.items[place], pool.log_prob[place], pool.source[place] = part.items, part.log_prob, part.source
        pools.append(pool)
    for answer in answers:
        lost_at[answer.rows] = answer.lost_at
    return Answer(np.arange(count), pools, lost_at)
