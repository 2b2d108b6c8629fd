"""Blend, before fitting: the backbone's probability times a power of the chance that co-occurrence gives an item.

Unlike min-max scaling, a logarithm keeps how sure either side is. The constants were chosen on validation splits.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from cape_spark.log.histories import HALF_LIVES, Requests
from cape_spark.ranking.fitting.features import FLOOR, chance_of, own_past, recent_share
from cape_spark.ranking.inputs import Inputs, Needs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Recipe, Source
from cape_spark.ranking.rankers.fitted_blend import FittedBlend
from cape_spark.ranking.rankers.ranker import Ranker, Scores
from cape_spark.ranking.sources.cooccurrence import PAST_HALF_LIFE, ByMix, recent_mix
from cape_spark.ranking.tables import SEQUENCE, TAIL, Tables


class Terms(NamedTuple):
    weight: float
    tail_bonus: float
    repeat_bonus: float


class Blend(Ranker):
    about = "ℓ plus the log of a co-occurrence chance"

    @property
    def needs(self) -> Needs:
        return Needs.HEAD if self.has_backbone else self.learner().needs

    @property
    def recipe(self) -> Recipe:
        if not self.has_backbone:
            return self.learner().recipe
        return Recipe((Source(Origin.COOCCURRENCE, ByMix(SEQUENCE, TAIL, recent_mix), self.settings.expansion),))

    @property
    def grid(self) -> list[Terms]:
        # No pool holds a history item where seen items are excluded, so the other repeat bonuses would only tie.
        repeats = [0.0] if self.settings.exclude_seen else [0.0, 4.0, -8.0, -32.0]
        points = product(repeats, (0.0, 0.5, 1.0, 1.5, 2.0, 3.0), (step / 2 for step in range(9)))
        # Past this bound a tail bonus costs several hits overall for each that it wins.
        return [Terms(weight, tail, repeat) for repeat, weight, tail in points if tail <= 2 * weight]

    def scorer(self, inputs: Inputs, requests: Requests, pool: Pool) -> Callable[[Terms], Scores]:
        tables, items = inputs.tables, pool.items
        log_prob = pool.log_prob if self.has_backbone else _in_place_of_log_prob(tables, requests, items)
        chance, is_tail = chance_of(tables, requests, items), items >= tables.head_size
        is_repeat = np.zeros(items.shape, bool)
        for earlier in requests.history.T:
            is_repeat |= items == earlier[:, None]
        # W has no diagonal, so it cannot speak for an item of the history, which then counts as the likeliest.
        log_chance = np.log(np.where(is_repeat, chance.max(axis=1, keepdims=True), chance) + FLOOR)
        return lambda terms: Scores(
            log_prob + terms.weight * log_chance + terms.tail_bonus * is_tail + terms.repeat_bonus * is_repeat, chance
        )

    def learner(self) -> FittedBlend:
        return FittedBlend(self.settings, self.has_backbone)


def _in_place_of_log_prob(tables: Tables, requests: Requests, items: np.ndarray) -> np.ndarray:
    """What a backbone would know: what sells, and what the user buys again. Like one, it leans to the head."""
    assert requests.past
    warmth = own_past(requests.past, items)[0][..., HALF_LIVES.index(PAST_HALF_LIFE)]
    return np.log(recent_share(tables, items)) + 4 * np.log1p(10 * warmth) - 3 * (items >= tables.head_size)
