"""CAPE, as in "Generative Recommenders Forget the Long Tail: Restoring Memorization in Retrieval and Ranking"."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs, Needs
from cape_spark.ranking.lists import min_max
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Recipe, Source
from cape_spark.ranking.rankers.ranker import Ranker, Scores
from cape_spark.ranking.sources.cooccurrence import by_users
from cape_spark.ranking.sums import plain_mix, sums_at
from cape_spark.ranking.tables import SEQUENCE, Tables


class Weight(NamedTuple):
    weight: float = 0.0


class Cape(Ranker):
    grid = tuple(map(Weight, (0.0, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)))
    choices = (*Ranker.choices, "cooccurrence_for")

    @property
    def recipe(self) -> Recipe:
        """Step 1: add the tail items that most users had together with the history. The backbone scores them."""
        return Recipe((Source(Origin.COOCCURRENCE, by_users, self.settings.expansion),))

    def scorer(self, inputs: Inputs, requests: Requests, pool: Pool) -> Callable[[Weight], Scores]:
        """Step 2: add co-occurrence to the score. Step 3, which leaves place 1 to the backbone, is `lock_first`."""
        return self.scorer_of(pool, self.evidence(inputs.tables, requests, pool.items))

    @staticmethod
    def scorer_of(pool: Pool, evidence: np.ndarray) -> Callable[[Weight], Scores]:
        """N(ℓ) + weight × N(e)."""
        likely, together = min_max(pool.log_prob, pool.items), min_max(evidence, pool.items)
        return lambda chosen: Scores(likely + chosen.weight * together, evidence)

    def evidence(self, tables: Tables, requests: Requests, items: np.ndarray) -> np.ndarray:
        """e(c): the mean of W[i, c] over the history. `Tables.sequence` holds only tail columns, so the head gets 0."""
        sides = tables.both(SEQUENCE) if self.needs else [tables.sequence]
        sums = sum(sums_at(side, plain_mix(requests.history), items) for side in sides)
        return sums / np.maximum((requests.history != PAD).sum(axis=1, keepdims=True), 1)

    @property
    def needs(self) -> Needs:
        return Needs.HEAD if self.settings.cooccurrence_for == "all" else Needs.NOTHING

    @property
    def name(self) -> str:
        return super().name.replace("cape", "cape-all-items") if self.needs else super().name

    @property
    def about(self) -> str:
        return "CAPE, co-occurrence for all items" if self.needs else "CAPE"
