from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from cape_spark.arrays import PAD
from cape_spark.errors import InputError
from cape_spark.log.histories import HALF_LIVES, Histories
from cape_spark.log.shards import Shard
from cape_spark.ranking.fitting import net
from cape_spark.ranking.fitting.features import COUNT, describe, pair_counts
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pooling import make_pools
from cape_spark.ranking.rankers.fitted_blend import FittedBlend
from cape_spark.ranking.sources.past import buy_again
from cape_spark.ranking.tables import FORWARD
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import build_tables
from tests.ranking.cases import for_random_seeds, present, row_of


def shop(seed, exclude_seen=False, items=40):
    """Each user's (item, day) events, the inputs, and a request after each user's last event."""
    rng = np.random.default_rng(seed)
    drawn = [(rng.zipf(1.1, rng.integers(1, 30)) % items).tolist() for _ in range(items)]
    item_ids, tables = build_tables(drawn, top_n=30, timing=True)
    days = [np.cumsum(rng.integers(1, 40, len(own))).tolist() for own in drawn]
    events = [list(zip(map(item_ids.index, own), when, strict=True)) for own, when in zip(drawn, days, strict=True)]
    rows = [{"user": user, "item": item, "time": day} for user, own in enumerate(events) for item, day in own]
    shard = Shard.of(pa.Table.from_pylist(rows))
    histories = Histories(shard, shard.item_ids.to_numpy(), 10, exclude_seen)
    requests = histories.requests(np.arange(items), shard.offsets[1:], shard.times.astype(float))
    return (
        events,
        Inputs(tables, rng.random(len(item_ids)) < 0.9, RecommendSettings(exclude_seen=exclude_seen)),
        requests,
    )


@for_random_seeds
def test_buy_again_lists_the_warmest_eligible_items_that_are_not_held(seed):
    events, inputs, requests = shop(seed)
    half_life = HALF_LIVES[seed % len(HALF_LIVES)]
    added = buy_again(inputs, requests, np.tile(np.int32([PAD, 1]), (len(events), 1)), 4, half_life)
    for own, found in zip(events, added, strict=True):
        warmth = Counter()
        for item, day in own:
            if inputs.eligible[item] and item != 1:
                warmth[item] += 0.5 ** ((own[-1][1] - day) / half_life)
        assert [warmth[item] for item in present(found)] == pytest.approx(sorted(warmth.values())[::-1][:4], abs=1e-6)


@for_random_seeds
def test_pair_counts_are_the_tables_entries(seed):
    _, inputs, requests = shop(seed)
    items = np.random.default_rng(seed).permuted(np.tile(np.arange(PAD, 45, dtype=np.int32), (40, 1)), axis=1)[:, :20]
    counts = pair_counts(inputs.tables, FORWARD, requests.history, items)
    for request, place in np.ndindex(requests.history.shape):
        tail, head = (row_of(side, requests.history[request, place]) for side in inputs.tables.both(FORWARD))
        assert (16 * counts[request, place]).tolist() == [(tail | head).get(item, 0) for item in items[request]]


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_pool_holds_at_most_125_distinct_allowed_items_and_its_features_ignore_the_batch(exclude_seen):
    _, inputs, requests = shop(0, exclude_seen, items=400)
    ranker = FittedBlend(inputs.settings, has_backbone=False)
    (pool,) = make_pools(inputs, requests, [ranker.recipe], ())
    for number, row in enumerate(map(present, pool.items)):
        assert 10 <= len(set(row)) == len(row) <= 125
        assert inputs.eligible[row].all()
        assert not np.isin(row, requests.seen.row(number)).any()
    features, rows = describe(inputs, requests, pool), np.array([7, 3])
    assert np.isfinite(features).all()
    np.testing.assert_allclose(describe(inputs, requests.take(rows), pool.take(rows)), features[rows], atol=1e-6)


def examples(rng, count):
    """The target is the candidate whose first two features are furthest apart, which no linear score can find."""
    features = rng.standard_normal((count, 12, COUNT), np.float32)
    hits = np.eye(12, dtype=np.float32)[np.abs(features[..., 0] - features[..., 1]).argmax(axis=1)]
    return features, np.ones(hits.shape, bool), hits, rng.integers(0, 2**64, count, np.uint64)


def test_the_net_learns_what_is_not_linear_and_survives_its_file():
    rng = np.random.default_rng(0)
    fitted = net.Net.from_json(net.fit_net(*examples(rng, 2000), False, True).to_json())
    features, _, hits, _ = examples(rng, 500)
    assert np.mean(fitted.score(features).argmax(axis=1) == hits.argmax(axis=1)) > 0.7


def test_out_of_fold_scores_cannot_recall_their_own_targets():
    features, held, hits, hashes = examples(np.random.default_rng(0), 100)
    hits = np.random.default_rng(1).permuted(hits, axis=1)
    fitted = net.fit_net(features.copy(), held, hits, hashes, False, True)
    seen, unseen = (
        np.mean(fitted.score(features, own).argmax(axis=1) == hits.argmax(axis=1)) for own in (None, hashes)
    )
    assert unseen < 0.2 < seen


@pytest.mark.parametrize(
    ("features", "members", "message"),
    [(1, "[[[1], [[1]], [1], [1]]]", "damaged"), (1, "[]", "damaged"), (99, "[[[1], [[1]], [1], [1]]]", "newer")],
)
def test_a_file_of_another_shape_or_version_is_refused(features, members, message):
    with pytest.raises(InputError, match=message):
        net.Net.from_json(
            f'{{"features": {features}, "has_backbone": true, "exclude_seen": true, "members": {members}}}'
        )
