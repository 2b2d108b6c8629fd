from dataclasses import replace

import numpy as np
import pytest

from cape_spark.arrays import PAD, Ragged
from cape_spark.catalog.trie import build_trie
from cape_spark.evaluating.methods import all_methods
from cape_spark.evaluating.outcomes import merge_outcomes, score_chunk
from cape_spark.evaluating.results import every_variant, trials_of
from cape_spark.log.chunks import Chunk, Targets
from cape_spark.ranking.pooling import Recipe
from cape_spark.settings.lists import RecommendSettings
from tests.ranking.cases import proposed, random_case, scored_pool

SETTINGS = RecommendSettings(exclude_seen=False, expansion=4, top_k=3)
SERVED = ("cape", "cape-all-items", "cape-unlocked", "blend")
NAMES = ("backbone", *SERVED, "mmr", "p-xquad", "ncp", "frequency", "shuffled-w", "rank-only")
METHODS = {name: all_methods(SETTINGS)[name] for name in NAMES}
VARIANTS = every_variant(METHODS)
OWNERS = np.array([0, 0, 1, 2, 3, 3, 3, 4, 5, 6, 7])


@pytest.fixture(scope="module", params=range(3))
def case(request):
    case = random_case(request.param)
    tokens = Ragged.from_lists([[item % 3, item // 6] for item in range(len(case.recommendable))])
    case.inputs = replace(case.inputs, settings=SETTINGS, trie=build_trie(tokens, case.recommendable))
    case.pools = {}
    for ranker in (METHODS["blend"].ranker, METHODS["cape"].ranker):
        added = proposed(ranker, case.inputs, case.requests, case.beam)
        case.pools[ranker.recipe] = pool = scored_pool(np.random.default_rng(0), case.beam, added)
    case.pools[Recipe()] = pool.beam()
    case.targets = pool.items[OWNERS, [0, 1, 1, 2, 3, 0, 6, 6, 7, 8, 9]]
    return case


def outcomes_of(case, rows=slice(None), with_exposure=True):
    rows = np.arange(8)[rows]
    pools, own = {recipe: pool.take(rows) for recipe, pool in case.pools.items()}, np.isin(OWNERS, rows)
    targets = Targets(OWNERS[own] - rows[0], case.targets[own], np.zeros(own.sum(), bool))
    chunk = Chunk(case.requests.take(rows), None, np.array([0, 0, 1, 2, 3, 3, 3, 4])[rows], targets)
    return score_chunk(case.inputs, METHODS, VARIANTS, VARIANTS[:1], chunk, pools, with_exposure)


def test_tuning_measures_the_share_of_targets_in_the_lists_that_refresh_would_make(case):
    trials = trials_of(outcomes_of(case, with_exposure=False), VARIANTS, top_k=3)
    for name in SERVED:
        for trial in trials[name]:
            ranker = METHODS[name].ranker
            ranker = replace(ranker, settings=ranker.settings.model_copy(update=trial.parameters._asdict()))
            lists = ranker.rank(case.inputs, case.requests, case.pools[ranker.recipe]).items[OWNERS]
            assert trial.hit_rate == ((lists == case.targets[:, None]) & (lists != PAD)).any(axis=1).mean()


def test_passing_over_requests_that_must_miss_changes_nothing(case):
    whole = outcomes_of(case)
    for name, array in outcomes_of(case, with_exposure=False).items():
        np.testing.assert_array_equal(array, whole[name])


def test_chunks_add_up_to_the_whole(case):
    merged, whole = merge_outcomes([outcomes_of(case, slice(3)), outcomes_of(case, slice(3, 8))]), outcomes_of(case)
    assert merged.keys() == whole.keys()
    for name, array in whole.items():
        np.testing.assert_allclose(merged[name], array, atol=1e-12)
