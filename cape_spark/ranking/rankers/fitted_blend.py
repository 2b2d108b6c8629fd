"""Blend, once fitted: a small net scores candidates from the beam, the counts, best-sellers and the user's past."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cape_spark.errors import InputError
from cape_spark.log.histories import Requests
from cape_spark.ranking.fitting.features import OF_THE_BACKBONE, chance_of, describe
from cape_spark.ranking.fitting.net import Net, fit_net
from cape_spark.ranking.inputs import Inputs, Needs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Propose, Recipe, Search, Source
from cape_spark.ranking.rankers.ranker import Learner, Scores
from cape_spark.ranking.sources.cooccurrence import ByMix, forward_mix, past_mix, past_users_mix, recent_mix
from cape_spark.ranking.sources.past import buy_again
from cape_spark.ranking.sources.popularity import best_sellers
from cape_spark.ranking.tables import FORWARD, HEAD, SEQUENCE, TAIL, USER

_REQUESTS_AT_ONCE = 256
_WITHOUT_LOG_PROB = 0.03


class Bonus(NamedTuple):
    tail_bonus: float


@dataclass(frozen=True)
class FittedBlend(Learner):
    net: Net | None = None
    out_of_fold: bool = False

    about = "A small net, fitted on the validation split"
    needs = Needs.HEAD | Needs.TIMING
    grid = tuple(Bonus(step / 10) for step in range(41))

    @property
    def recipe(self) -> Recipe:
        """Sizes are shares of `recommend.expansion`. Later sources take the places that earlier ones leave."""
        settings = self.settings

        def source(origin: Origin, propose: Propose, share: float, scored: bool = False) -> Source:
            return Source(origin, propose, round(share * settings.expansion), scored)

        counted = partial(source, Origin.COOCCURRENCE)
        sources = [
            source(Origin.PAST, buy_again, 0 if settings.exclude_seen else 1.8),
            counted(ByMix(SEQUENCE, TAIL, recent_mix), 0.9, scored=True),
            source(Origin.BEST_SELLER, best_sellers, 0.5),
            counted(ByMix(FORWARD, HEAD, forward_mix), 0.3, scored=True),
            counted(ByMix(FORWARD, TAIL, forward_mix), 0.3, scored=True),
            counted(ByMix(USER, HEAD, past_users_mix), 0.6),
            counted(ByMix(SEQUENCE, TAIL, past_mix), 0.6),
            counted(ByMix(SEQUENCE, HEAD, recent_mix), 0.5),
            Source(Origin.BEST_SELLER, best_sellers, max(settings.top_k, 2 * settings.expansion), scored=False),
        ]
        most = max(settings.top_k, settings.beam_width + 3 * settings.expansion)
        return Recipe(tuple(own for own in sources if own.most), Search() if self.has_backbone else None, True, most)

    def features(self, inputs: Inputs, requests: Requests, pool: Pool) -> np.ndarray:
        return describe(inputs if self.has_backbone else replace(inputs, trie=None), requests, pool)

    def scorer(self, inputs: Inputs, requests: Requests, pool: Pool) -> Callable[[Bonus], Scores]:
        assert self.net
        score = np.zeros(pool.items.shape)
        for start in range(0, len(requests), _REQUESTS_AT_ONCE):
            rows = np.arange(start, min(start + _REQUESTS_AT_ONCE, len(requests)))
            batch = requests.take(rows)
            features = self.features(inputs, batch, pool.take(rows))
            score[rows] = self.net.score(features, batch.hashes() if self.out_of_fold else None)
        chance, is_tail = chance_of(inputs.tables, requests, pool.items), pool.items >= inputs.tables.head_size
        return lambda bonus: Scores(score + bonus.tail_bonus * is_tail, chance)

    def fit(self, features: np.ndarray, held: np.ndarray, hits: np.ndarray, hashes: np.ndarray) -> str:
        # The validation split has no new items yet, so some others pose as them.
        features[np.random.default_rng(0).random(held.shape) < _WITHOUT_LOG_PROB, :OF_THE_BACKBONE] = 0
        return fit_net(features, held, hits, hashes, self.has_backbone, bool(self.settings.exclude_seen)).to_json()

    def load(self, text: str, out_of_fold: bool = False) -> "FittedBlend":
        net = Net.from_json(text)
        if net.has_backbone and not self.has_backbone:
            raise InputError("recommend.fitted was fitted with a backbone. Add its [backbone], or evaluate without it.")
        if net.exclude_seen != self.settings.exclude_seen and self.settings.exclude_seen is not None:
            raise InputError("recommend.fitted was fitted for the other recommend.exclude_seen. Run `cape evaluate`.")
        return replace(self, has_backbone=net.has_backbone, net=net, out_of_fold=out_of_fold)
