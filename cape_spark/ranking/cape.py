"""CAPE, as in "Generative Recommenders Forget the Long Tail: Restoring Memorization in Retrieval and Ranking"."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.expansion import expand_by_users
from cape_spark.ranking.lists import Lists, min_max, top_lists
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.sums import plain_mix, sums_at
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings


@dataclass(frozen=True)
class Cape:
    tables: Tables
    recommendable: np.ndarray
    settings: RecommendSettings

    def expand(self, requests: Requests, beam: np.ndarray) -> np.ndarray:
        """Step 1: add the tail items that most users had together with the history. The backbone then scores them."""
        return expand_by_users(self.tables, self.recommendable, self.settings.expansion, requests, beam)

    def rank(self, requests: Requests, pool: Pool) -> Lists:
        """Step 2: add co-occurrence to the score. Step 3: leave place 1 to the backbone."""
        evidence = self.evidence(requests, pool.items)
        score = self.score(pool, evidence, self.settings.weight)
        return top_lists(pool, score, evidence, self.settings.top_k, self.settings.lock_first)

    @staticmethod
    def score(pool: Pool, evidence: np.ndarray, weight: float) -> np.ndarray:
        """N(ℓ) + weight × N(e)."""
        return min_max(pool.log_prob, pool.items) + weight * min_max(evidence, pool.items)

    def evidence(self, requests: Requests, items: np.ndarray) -> np.ndarray:
        """e(c): the mean of W[i, c] over the history. `Tables.sequence` holds only tail columns, so the head gets 0."""
        mix = plain_mix(requests.history)
        sums = sums_at(self.tables.sequence, mix, items)
        if self.settings.cooccurrence_for == "all":
            sums += sums_at(self.tables.sequence_head, mix, items)
        return sums / np.maximum((requests.history != PAD).sum(axis=1, keepdims=True), 1)
