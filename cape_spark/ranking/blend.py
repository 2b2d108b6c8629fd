"""Blend: the backbone's probability times a power of the history's co-occurrence probability."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.ranking.lists import Lists, top_lists
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.sums import largest_sums, sums_at
from cape_spark.requests import Requests
from cape_spark.settings import RecommendSettings
from cape_spark.tables.lookup import Tables

DECAY = 0.7
ROW_PRIOR = 20
FLOOR = 0.001


@dataclass(frozen=True)
class Blend:
    tables: Tables
    recommendable: np.ndarray
    settings: RecommendSettings

    def expand(self, requests: Requests, beam: np.ndarray) -> np.ndarray:
        history, count = requests.history, self.settings.expansion
        weights = self._weights(history)
        return largest_sums(self.tables.sequence, history, weights, count, beam, requests.seen, self.recommendable)

    def rank(self, requests: Requests, pool: Pool) -> Lists:
        history, settings = requests.history, self.settings
        weights = self._weights(history)
        chance = sums_at(self.tables.sequence, history, weights, pool.items)
        chance += sums_at(self.tables.sequence_head, history, weights, pool.items)
        is_tail = pool.items >= self.tables.head_size
        score = pool.log_prob + settings.weight * np.log(chance + FLOOR) + settings.tail_bonus * is_tail
        return top_lists(pool, score, chance, settings.top_k, settings.lock_first)

    def _weights(self, history: np.ndarray) -> np.ndarray:
        assert self.tables.sequence_head is not None
        recency = np.where(history == PAD, 0, DECAY ** np.arange(history.shape[1])[::-1])
        rows = np.minimum(history, len(self.tables.events) - 1)
        totals = self.tables.sequence.total[rows] + self.tables.sequence_head.total[rows]
        return recency / np.maximum(recency.sum(axis=1, keepdims=True), 1) / (totals + ROW_PRIOR)
