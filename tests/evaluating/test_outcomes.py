import numpy as np
import pytest

from cape_spark.arrays import PAD, Ragged
from cape_spark.evaluating.methods import all_methods
from cape_spark.evaluating.outcomes import merge_outcomes, score_chunk
from cape_spark.evaluating.recipes import Kind, Recipe, expander_for
from cape_spark.evaluating.results import every_variant, trials_of
from cape_spark.evaluating.targets import Targets
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.rankers import make_ranker
from cape_spark.settings.lists import RecommendSettings
from tests.ranking.cases import random_case, scored_pool

KINDS = (Kind.BEAM, Kind.CAPE, Kind.BLEND)
SETTINGS = RecommendSettings(exclude_seen=False, expansion=4, top_k=3)
METHODS = {name: method for name, method in all_methods(SETTINGS).items() if method.pool in KINDS}
VARIANTS = every_variant(METHODS)


@pytest.fixture(scope="module", params=range(3))
def case(request):
    case = random_case(request.param)
    catalog = np.arange(len(case.recommendable), dtype=np.int32)
    tokens = Ragged.from_lists([[item % 3, item // 6] for item in catalog])
    case.context = Inputs(case.tables, case.recommendable, catalog % 3 + catalog // 6 * 3, tokens, SETTINGS)
    case.pools = {}
    for kind in (Kind.CAPE, Kind.BLEND):
        added = expander_for(kind, case.context)(case.requests, case.beam)
        case.pools[Recipe(kind)] = scored_pool(np.random.default_rng(0), case.beam, added)
    case.pools[Recipe(Kind.BEAM)] = case.pools[Recipe(Kind.CAPE)].beam()
    items = case.pools[Recipe(Kind.CAPE)].items[np.arange(8), [0, 1, 2, 3, 6, 7, 8, 9]]
    case.targets = Targets(items, np.zeros(8, bool), np.array([0, 0, 1, 2, 3, 3, 3, 4]))
    return case


def outcomes_of(case, rows=slice(None), with_exposure=True):
    rows = np.arange(8)[rows]
    pools = {recipe: pool.take(rows) for recipe, pool in case.pools.items()}
    targets = Targets(*(array[rows] for array in case.targets))
    return score_chunk(case.context, METHODS, VARIANTS, case.requests.take(rows), targets, pools, with_exposure)


def test_tuning_measures_the_lists_that_refresh_would_make(case):
    trials = trials_of(outcomes_of(case, with_exposure=False), VARIANTS, top_k=3)
    for name in ("cape", "cape-all-items", "cape-unlocked", "blend"):
        for weights, hit_rate, _ in trials[name]:
            settings = SETTINGS.model_copy(update=METHODS[name].settings | weights._asdict())
            ranker = make_ranker(case.tables, case.recommendable, settings)
            lists = ranker.rank(case.requests, case.pools[METHODS[name].recipe(weights)]).items
            assert hit_rate == ((lists == case.targets.items[:, None]) & (lists != PAD)).any(axis=1).mean()


def test_passing_over_requests_that_must_miss_changes_nothing(case):
    whole = outcomes_of(case)
    for name, array in outcomes_of(case, with_exposure=False).items():
        np.testing.assert_array_equal(array, whole[name])


def test_chunks_add_up_to_the_whole(case):
    merged, whole = merge_outcomes([outcomes_of(case, slice(3)), outcomes_of(case, slice(3, 8))]), outcomes_of(case)
    assert merged.keys() == whole.keys()
    for name, array in whole.items():
        np.testing.assert_allclose(merged[name], array, atol=1e-12)
