"""Items that occur together with a history."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.sources.past import warmest
from cape_spark.ranking.sums import Mix, largest_sums, plain_mix
from cape_spark.ranking.tables import ADJACENT, DIRECTED, FORWARD, SEQUENCE, Tables, at

DISCOUNT = 0.6
"""Taken from each count, as in a language model: most pairs that occur once are chance."""
ROW_PRIOR = 50
"""Added to each row's total, so that a rare item's few pairs do not look certain."""
DECAY = 0.6
"""For each step back in the history, where direction counts."""
PAST_ROWS, PAST_HALF_LIFE = 80, 60.0
EVENTS_PRIOR = 5


def by_users(inputs: Inputs, requests: Requests, held: np.ndarray, count: int) -> np.ndarray:
    """CAPE's: the tail items with the largest S > 0, where S(c) is the sum of U[i, c] over the history."""
    mix = plain_mix(requests.history)
    return largest_sums(inputs.tables.user, mix, count, held, requests.seen, inputs.recommendable)


@dataclass(frozen=True)
class ByMix:
    """The items of one side of a table with the largest sums."""

    table: str
    side: str
    mix: Callable[[Tables, Requests], Mix]

    def __call__(self, inputs: Inputs, requests: Requests, held: np.ndarray, count: int) -> np.ndarray:
        table, mix = inputs.tables.sides[self.side + self.table], self.mix(inputs.tables, requests)
        return largest_sums(table, mix, count, held, requests.seen, inputs.recommendable)


def recent_mix(tables: Tables, requests: Requests) -> Mix:
    """The mean of W's rows, each over its total, where the nth latest event counts 1/n."""
    history = requests.history
    recency = (history != PAD) / np.arange(history.shape[1], 0, -1)
    return over_totals(tables, SEQUENCE, history, recency / np.maximum(recency.sum(axis=1, keepdims=True), 1))


def forward_mix(tables: Tables, requests: Requests) -> Mix:
    """What followed the history's items, the latest above all."""
    history = requests.history
    return over_totals(tables, FORWARD, history, (history != PAD) * DECAY ** np.arange(history.shape[1])[::-1])


def past_mix(tables: Tables, requests: Requests) -> Mix:
    """The mean of W's rows over what the user had most, however long the history."""
    return over_totals(tables, SEQUENCE, *favourites(requests))


def past_users_mix(tables: Tables, requests: Requests) -> Mix:
    """The same of U's rows, each over its item's events."""
    rows, weights = favourites(requests)
    return Mix(rows, weights / (at(tables.events, rows) + EVENTS_PRIOR), 0.0)


def favourites(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    assert requests.past
    rows, warmth = warmest(requests, PAST_ROWS, PAST_HALF_LIFE, np.ones(len(requests.past.age), bool))
    return rows, np.sqrt(warmth) / np.maximum(np.sqrt(warmth).sum(axis=1, keepdims=True), 1)


def over_totals(tables: Tables, name: str, rows: np.ndarray, weights: np.ndarray) -> Mix:
    totals = sum(at(side.total, rows) for side in tables.both(name))
    if name in DIRECTED:
        return Mix(rows, weights / (totals + ROW_PRIOR * ADJACENT / 4), 0.0)
    return Mix(rows, weights / (totals + ROW_PRIOR), DISCOUNT)
