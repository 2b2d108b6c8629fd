"""What a shop has without any model: best-sellers, buy-again, and a plain table of counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cape_spark.log.histories import Requests
from cape_spark.ranking.fitting.features import RECENT, fading, mixed, pair_counts, recent_share, weighted
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Recipe, Source
from cape_spark.ranking.sources.cooccurrence import past_mix, past_users_mix, recent_mix
from cape_spark.ranking.sources.past import buy_again
from cape_spark.ranking.sources.popularity import best_sellers
from cape_spark.ranking.tables import BACKWARD, FORWARD, SEQUENCE, USER, at

COUNTS = ("window", "past", "past-users", "forward", "both-ways")


class HalfLife(NamedTuple):
    half_life: float


class Counts(NamedTuple):
    counts: str
    weight: float
    """Of popularity: below 0 against that of all time, and above 0 for the recent."""


@dataclass(frozen=True)
class _Fading:
    """A source with its half-life. Unlike a `partial`, it equals its like."""

    propose: Callable[..., np.ndarray]
    half_life: float

    def __call__(self, inputs: Inputs, requests: Requests, held: np.ndarray, count: int) -> np.ndarray:
        return self.propose(inputs, requests, held, count, self.half_life)


def best_sellers_recipe(top_k: int, chosen: HalfLife) -> Recipe:
    return Recipe((Source(Origin.BEST_SELLER, _Fading(best_sellers, chosen.half_life), top_k),), None, True)


def buy_again_recipe(top_k: int, chosen: HalfLife) -> Recipe:
    """Best-sellers fill a short list."""
    own = Source(Origin.PAST, _Fading(buy_again, chosen.half_life), top_k)
    return Recipe((own, Source(Origin.BEST_SELLER, best_sellers, top_k)), None, True)


def count_scores(inputs: Inputs, requests: Requests, pool: Pool) -> Callable[[Counts], np.ndarray]:
    tables, items, history = inputs.tables, pool.items, requests.history[:, -RECENT:]
    forward, backward = (pair_counts(tables, name, history, items) for name in (FORWARD, BACKWARD))
    counts = {
        "window": mixed(tables, SEQUENCE, recent_mix(tables, requests), items),
        "past": mixed(tables, SEQUENCE, past_mix(tables, requests), items),
        "past-users": mixed(tables, USER, past_users_mix(tables, requests), items),
        "forward": weighted(fading(history), np.log1p(forward)),
        "both-ways": weighted(fading(history), np.log1p(forward + backward / 2)),
    }
    ever, lately = np.log1p(at(tables.events, items)), np.log(recent_share(tables, items))
    return lambda chosen: np.log(counts[chosen.counts] + 1e-9) + chosen.weight * (ever if chosen.weight < 0 else lately)
