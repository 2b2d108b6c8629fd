"""Blend: the backbone's probability times a power of the chance that co-occurrence gives an item.

Unlike min-max scaling, a logarithm keeps how sure either side is. The constants were chosen on validation splits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.lists import Lists, top_lists
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.sums import Mix, largest_sums, sums_at
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings

DISCOUNT = 0.6
"""Taken from each count, as in a language model: most pairs that occur once are chance."""
ROW_PRIOR = 50
"""Added to each row's total, so that a rare item's few pairs do not look certain."""
EVENTS_PRIOR = 5
FLOOR = 3e-4
"""Added to the chance, so that no item is ruled out."""


class Terms(NamedTuple):
    """The parts of the score, as [requests, places] arrays."""

    log_prob: np.ndarray
    chance: np.ndarray
    log_chance: np.ndarray
    is_tail: np.ndarray
    is_repeat: np.ndarray

    def score(self, weight: float, tail_bonus: float, repeat_bonus: float) -> np.ndarray:
        return self.log_prob + weight * self.log_chance + tail_bonus * self.is_tail + repeat_bonus * self.is_repeat


@dataclass(frozen=True)
class Blend:
    tables: Tables
    recommendable: np.ndarray
    settings: RecommendSettings

    def expand(self, requests: Requests, beam: np.ndarray) -> np.ndarray:
        mix, count = self._mix(requests.history), self.settings.expansion
        return largest_sums(self.tables.sequence, mix, count, beam, requests.seen, self.recommendable)

    def rank(self, requests: Requests, pool: Pool) -> Lists:
        settings, terms = self.settings, self.terms(requests, pool)
        score = terms.score(settings.weight, settings.tail_bonus, settings.repeat_bonus)
        return top_lists(pool, score, terms.chance, settings.top_k, settings.lock_first)

    def terms(self, requests: Requests, pool: Pool) -> Terms:
        tables, items, mix = self.tables, pool.items, self._mix(requests.history)
        chance = sums_at(tables.sequence, mix, items) + sums_at(tables.sequence_head, mix, items)
        # The backbone already counts popularity. Measuring it against the tail's edge keeps the log's size out.
        popularity = (_at(tables.events, items) + EVENTS_PRIOR) / (tables.events[tables.head_size] + EVENTS_PRIOR)
        chance /= np.sqrt(popularity)
        is_repeat = np.zeros(items.shape, bool)
        for earlier in requests.history.T:
            is_repeat |= items == earlier[:, None]
        # W has no diagonal, so it cannot speak for an item of the history, which then counts as the likeliest.
        log_chance = np.log(np.where(is_repeat, chance.max(axis=1, keepdims=True), chance) + FLOOR)
        return Terms(pool.log_prob, chance, log_chance, items >= tables.head_size, is_repeat)

    def _mix(self, history: np.ndarray) -> Mix:
        """The mean of W's rows, each over its total, where the nth latest event counts 1/n."""
        assert self.tables.sequence_head is not None
        recency = (history != PAD) / np.arange(history.shape[1], 0, -1)
        totals = _at(self.tables.sequence.total, history) + _at(self.tables.sequence_head.total, history)
        return Mix(
            history, recency / np.maximum(recency.sum(axis=1, keepdims=True), 1) / (totals + ROW_PRIOR), DISCOUNT
        )


def _at(values: np.ndarray, items: np.ndarray) -> np.ndarray:
    """0 for an item that the tables never saw."""
    return values.take(items, mode="clip") * (items < len(values))
