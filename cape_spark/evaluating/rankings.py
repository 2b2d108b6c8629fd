"""Each method's ranking, in two stages: evidence is looked up once for a pool, and then serves every weight."""

from collections.abc import Callable

import numpy as np

from cape_spark.evaluating.tuning import Parameters
from cape_spark.log.histories import Requests
from cape_spark.ranking import baselines
from cape_spark.ranking.blend import Blend
from cape_spark.ranking.cape import Cape
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import top_items
from cape_spark.ranking.pool import Pool

Lister = Callable[[Parameters], list[np.ndarray]]
"""Gives the listed items, [requests, top_k]: once, or once a seed for a method that is measured over several."""
Ranking = Callable[[Inputs, Requests, Pool], Lister]

SHUFFLES = 5


def by_log_prob(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    return lambda weights: [top_items(pool, pool.log_prob, context.settings.top_k, lock_first=True)]


def cape(context: Inputs, requests: Requests, pool: Pool, items: str = "tail", lock_first: bool = True) -> Lister:
    ranker = _cape(context, items)
    evidence, top_k = ranker.evidence(requests, pool.items), context.settings.top_k
    return lambda weights: [top_items(pool, ranker.score(pool, evidence, weights.weight), top_k, lock_first)]


def cape_shuffled(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    """Reading W under other names is reading a W whose ids are shuffled."""
    ranker, top_k = _cape(context, "tail"), context.settings.top_k

    def evidence(seed: list[int]) -> np.ndarray:
        history, items = (baselines.shuffled(part, context.tables, seed) for part in (requests.history, pool.items))
        return ranker.evidence(Requests(history, requests.seen), items)

    runs = [evidence([context.seed, run]) for run in range(SHUFFLES)]
    return lambda weights: [top_items(pool, ranker.score(pool, run, weights.weight), top_k, True) for run in runs]


def blend(context: Inputs, requests: Requests, pool: Pool, lock_first: bool = True) -> Lister:
    ranker = Blend(context.tables, context.recommendable, context.settings)
    terms = ranker.terms(requests, pool)
    return lambda weights: [top_items(pool, terms.score(*weights), context.settings.top_k, lock_first)]


def frequency(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    return _added_to_log_prob(context, pool, baselines.unpopularity(context.tables, pool.items))


def ncp(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    return _added_to_log_prob(context, pool, baselines.user_evidence(context.tables, requests, pool.items))


def mmr(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    return lambda weights: [baselines.mmr(pool, context.tokens, weights.weight, context.settings.top_k)]


def xquad(context: Inputs, requests: Requests, pool: Pool) -> Lister:
    head_size, top_k = context.tables.head_size, context.settings.top_k
    return lambda weights: [baselines.xquad(pool, requests, head_size, weights.weight, top_k)]


def _cape(context: Inputs, items: str) -> Cape:
    return Cape(context.tables, context.recommendable, context.settings.model_copy(update={"cooccurrence_for": items}))


def _added_to_log_prob(context: Inputs, pool: Pool, term: np.ndarray) -> Lister:
    return lambda weights: [top_items(pool, pool.log_prob + weights.weight * term, context.settings.top_k, True)]
