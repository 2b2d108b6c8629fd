"""The methods that `evaluate` compares. Each is a recipe for a pool, a ranking of it, and a grid to tune over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from itertools import product

import numpy as np

from cape_spark.errors import InputError
from cape_spark.evaluating.tuning import RULES, Rule, by_the_paper, most_hits
from cape_spark.log.histories import HALF_LIVES, Requests
from cape_spark.ranking.baselines import plain, rerankers
from cape_spark.ranking.caps import depth
from cape_spark.ranking.inputs import Inputs, Needs
from cape_spark.ranking.lists import top_items
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Propose, Recipe, Search, Source
from cape_spark.ranking.rankers import make_ranker
from cape_spark.ranking.rankers.cape import Cape, Weight
from cape_spark.ranking.rankers.fitted_blend import FittedBlend
from cape_spark.ranking.rankers.ranker import Parameters, Ranker
from cape_spark.ranking.sources.lightgcn import nearest_items
from cape_spark.ranking.sources.popularity import hottest_tail, random_tail
from cape_spark.ranking.tables import SALES_HALF_LIVES
from cape_spark.settings import Settings
from cape_spark.settings.lists import RANKERS, RecommendSettings

Lister = Callable[[Parameters], list[np.ndarray]]
"""Gives the ranked items, [requests, `depth`]: once, or once a seed for a method that is measured over several."""
Ranking = Callable[[Inputs, Requests, Pool], Lister]

BACKBONE, COUNTS_ONLY = "backbone", "counts-only"
BASELINES = ("best-sellers", "buy-again", COUNTS_ONLY)
ALONE = "-alone"
"""Ends the name of a ranker that is measured without the backbone, beside one."""
_FINE_GRID = [Weight(step / 100) for step in (*range(100), *range(100, 501, 25))]
_DIVERSE_GROUPS, _SHUFFLES = 5, 5


@dataclass(frozen=True)
class Method:
    about: str
    pool: Recipe | Callable[[Parameters], Recipe]
    ranking: Ranking
    grid: Sequence[Parameters] = (Weight(),)
    needs: Needs = Needs.NOTHING
    rule: Rule = by_the_paper
    ranker: Ranker | None = None
    """What `refresh` would run for these lists; None for a method that is only compared."""

    @staticmethod
    def of(ranker: Ranker, rule: Rule = by_the_paper) -> "Method":
        def ranking(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
            scorer, settings = ranker.scorer(inputs, requests, pool), ranker.settings
            return lambda chosen: [top_items(pool, scorer(chosen).score, depth(settings, pool), settings.lock_first)]

        about = ranker.about + ", with no backbone" * (not ranker.has_backbone)
        about += ", place 1 unlocked" * (ranker.has_backbone and not ranker.settings.lock_first)
        return Method(about, ranker.recipe, ranking, ranker.grid, ranker.needs, rule, ranker)

    def recipe(self, parameters: Parameters) -> Recipe:
        return self.pool if isinstance(self.pool, Recipe) else self.pool(parameters)


def methods_for(settings: Settings) -> dict[str, Method]:
    """The backbone, the baselines, the ranker that `recommend` is set to and `evaluate.methods`, by name."""
    known = all_methods(settings.recommend, RULES[settings.evaluate.rule], settings.backbone is not None)
    asked = list(known) if settings.evaluate.methods in ("all", ["all"]) else settings.evaluate.methods
    names = list(known | all_methods(settings.recommend.model_copy(update={"exclude_seen": False})))
    for name in asked:
        if name not in names:
            nearest = get_close_matches(name, names, n=1)
            hint = f'Did you mean "{nearest[0]}"?' if nearest else f'It takes "all" or a list from: {", ".join(names)}.'
            raise InputError(f'evaluate.methods names "{name}", which is not a method. {hint}')
    wanted = {BACKBONE, *BASELINES, make_ranker(settings.recommend).name, *asked}
    return {name: method for name, method in known.items() if name in wanted}


def all_methods(settings: RecommendSettings, rule: Rule = by_the_paper, has_backbone: bool = True) -> dict[str, Method]:
    """`rule` is for the rankers that can be fitted. The others follow the paper."""

    def served(has_backbone: bool, **choices: object) -> dict[str, Method]:
        ranker = make_ranker(settings.model_copy(update=choices), has_backbone)
        return {ranker.name: Method.of(ranker, rule if ranker.learner() else by_the_paper)}

    usual = {"cooccurrence_for": "tail", "lock_first": True}
    methods = {BACKBONE: Method("The beam, ranked by ℓ", Recipe(), _by_log_prob)} if has_backbone else {}
    methods |= _baselines(settings)
    for name, entry in RANKERS.items():
        if has_backbone or not entry.needs_backbone:
            methods |= served(has_backbone, ranker=name, **usual)
        if has_backbone and not entry.needs_backbone:
            methods[name + ALONE] = served(False, ranker=name, **usual)[name]
    if has_backbone:
        methods |= _of_the_paper(methods["cape"], settings)
        methods |= served(True, ranker="cape", **usual | {"cooccurrence_for": "all"})
        methods |= served(True, ranker="cape", **usual | {"lock_first": False})
    return methods | served(has_backbone)


def _baselines(settings: RecommendSettings) -> dict[str, Method]:
    def counts(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
        score = plain.count_scores(inputs, requests, pool)
        return lambda chosen: [top_items(pool, score(chosen), depth(settings, pool), False)]

    baseline = partial(Method, needs=Needs.HEAD | Needs.TIMING, rule=most_hits)
    size = settings.top_k + (settings.beam_width + settings.expansion) * bool(settings.max_per)  # caps pass some over
    sellers, again = (partial(recipe, size) for recipe in (plain.best_sellers_recipe, plain.buy_again_recipe))
    half_lives = [plain.HalfLife(days) for days in (np.inf, *SALES_HALF_LIVES)]
    mixes = [plain.Counts(*point) for point in product(plain.COUNTS, (0.0, -0.05, -0.15, -0.4, -0.7, 0.25, 0.5, 1.0))]
    methods = {
        "best-sellers": baseline("The items with most recent events", sellers, _in_order, half_lives),
        "buy-again": baseline("The user's own items", again, _in_order, list(map(plain.HalfLife, HALF_LIVES))),
        COUNTS_ONLY: baseline("The best plain table of counts", FittedBlend(settings, False).recipe, counts, mixes),
    }
    return {name: method for name, method in methods.items() if not (name == "buy-again" and settings.exclude_seen)}


def _of_the_paper(cape: Method, settings: RecommendSettings) -> dict[str, Method]:
    """Its baselines and ablations."""
    width, like_cape = settings.beam_width + settings.expansion, partial(replace, cape, ranker=None)
    wide, untuned = Recipe(search=Search(width)), partial(Method, ranking=_by_log_prob)

    def adding(propose: Propose) -> Recipe:
        return Recipe((Source(Origin.COOCCURRENCE, propose, settings.expansion),))

    def diverse(penalty: Weight) -> Recipe:
        return Recipe(search=Search(width, _DIVERSE_GROUPS, penalty.weight))

    def plus(term: Callable[[Inputs, Requests, np.ndarray], np.ndarray]) -> Ranking:
        def ranking(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
            values = term(inputs, requests, pool.items)
            return lambda chosen: [top_items(pool, pool.log_prob + chosen.weight * values, depth(settings, pool), True)]

        return ranking

    def mmr(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
        assert inputs.trie
        tokens = inputs.trie.tokens
        return lambda chosen: [rerankers.mmr(pool, tokens, chosen.weight, depth(settings, pool))]

    def xquad(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
        return lambda chosen: [
            rerankers.xquad(pool, requests, inputs.tables.head_size, chosen.weight, depth(settings, pool))
        ]

    def shuffled(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
        """Reading W under other names is reading a W whose ids are shuffled."""
        assert isinstance(cape.ranker, Cape)
        scorers = []
        for seed in ([inputs.seed, run] for run in range(_SHUFFLES)):
            history, items = (rerankers.shuffled(part, inputs.tables, seed) for part in (requests.history, pool.items))
            evidence = cape.ranker.evidence(inputs.tables, Requests(history, requests.seen), items)
            scorers.append(Cape.scorer_of(pool, evidence))
        return lambda chosen: [top_items(pool, scorer(chosen).score, depth(settings, pool), True) for scorer in scorers]

    frequency = plus(lambda inputs, _, items: rerankers.unpopularity(inputs.tables, items))
    ncp = plus(lambda inputs, requests, items: rerankers.user_evidence(inputs.tables, requests, items))
    return {
        "cape-fine": replace(cape, about="CAPE, tuned on a finer grid", grid=_FINE_GRID),
        "wide-beam": untuned(f"A beam of {width}, ranked by ℓ", wide),
        # Each penalty is a search of its own. At 0 all groups would find the same items.
        "diverse-beam": untuned("Diverse beam search", diverse, grid=list(map(Weight, (0.25, 1.0, 5.0)))),
        "frequency": like_cape(about="CAPE's pool, with a popularity penalty", ranking=frequency),
        "mmr": like_cape(about="CAPE's pool, by maximal marginal relevance", ranking=mmr),
        "p-xquad": like_cape(about="CAPE's pool, balanced like the history", ranking=xquad),
        "ncp": like_cape(about="CAPE's pool, with log(1 + S) for all items", ranking=ncp, needs=Needs.HEAD),
        "lightgcn": like_cape(about="CAPE, adding LightGCN's items", pool=adding(nearest_items), needs=Needs.LIGHTGCN),
        "wide-beam-cape": like_cape(about=f"A beam of {width}, CAPE's ranking", pool=wide),
        "retrieve-only": untuned("CAPE's pool, ranked by ℓ", cape.pool),
        "rank-only": like_cape(about="The beam alone, CAPE's ranking", pool=Recipe()),
        "hottest-tail": like_cape(about="CAPE, adding the hottest tail items", pool=adding(hottest_tail)),
        "random-tail": like_cape(about="CAPE, adding random tail items", pool=adding(random_tail)),
        "shuffled-w": like_cape(about="CAPE, with W's ids shuffled; five seeds", ranking=shuffled),
    }


def _by_log_prob(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
    return lambda _: [top_items(pool, pool.log_prob, depth(inputs.settings, pool), lock_first=True)]


def _in_order(inputs: Inputs, requests: Requests, pool: Pool) -> Lister:
    places = np.broadcast_to(-np.arange(pool.items.shape[1]), pool.items.shape)
    return lambda _: [top_items(pool, places, depth(inputs.settings, pool), lock_first=False)]
