import numpy as np
import pytest
from scipy import stats

from cape_spark.arrays import PAD
from cape_spark.evaluating.metrics import Groups, gains_of, measures_for, metric_rows, ranks_of
from cape_spark.intervals import wilson


def rows_for(users, targets, ranks, backbone_ranks):
    groups = Groups(users, targets, head_size=4, item_count=20)
    own, backbone = (gains_of(np.array([rank, rank]), rank > 0, 10) for rank in (ranks, backbone_ranks))
    moments = groups.moments(own), {"_gain": groups.moments(own - backbone)}
    return {row[2:5]: row for row in metric_rows("test", "cape", 10, groups.sizes(), *moments)}


def test_the_second_item_on_a_semantic_id_is_an_item_hit_only_where_it_is_listed():
    semantic_id = np.int32([0, 1, 1, 2, PAD])
    lists = np.int32([[0, 1, 2], [0, 1, 3], [0, PAD, PAD], [0, 1, PAD], [3, PAD, PAD]])
    ranks = ranks_of(lists, np.arange(5), np.int32([2, 2, PAD, 4, 3]), semantic_id)
    assert ranks.tolist() == [[3, 0, 0, 0, 1], [2, 2, 0, 0, 1]]


def test_items_without_a_semantic_id_do_not_share_one():
    assert ranks_of(np.int32([[0, 1]]), np.zeros(2, int), np.int32([1, 2]), np.full(3, PAD)).tolist() == [
        [2, 0],
        [2, 0],
    ]


def test_values_equal_their_definitions_in_every_segment():
    rng = np.random.default_rng(0)
    users, targets = np.sort(rng.integers(0, 80, 300)), rng.integers(-1, 23, 300)
    ranks, backbone = rng.integers(0, 11, (2, 300))
    rows = rows_for(users, targets, ranks, backbone)
    is_head = (targets >= 0) & (targets < 4)
    for segment, inside in {"all": np.ones(300, bool), "head": is_head, "tail": ~is_head}.items():
        for k in (1, 5, 10):
            hit, backbone_hit = ((rank > 0) & (rank <= k) for rank in (ranks[inside], backbone[inside]))
            ndcg = sum(1 / np.log2(rank + 1) for rank in ranks[inside][hit]) / inside.sum()
            assert rows[segment, "hit_rate", k].value == pytest.approx(hit.mean())
            assert rows[segment, "ndcg", k].value == pytest.approx(ndcg)
            assert rows[segment, "hit_rate_gain", k].value == pytest.approx(hit.mean() - backbone_hit.mean())
    assert rows["decile_2", "hit_rate", 10].value == pytest.approx((ranks[np.isin(targets, [2, 3])] > 0).mean())
    last = (targets >= 18) | (targets == PAD)
    assert rows["decile_10", "hit_rate", 10].value == pytest.approx((ranks[last] > 0).mean())
    assert all(row.low <= row.value <= row.high for row in rows.values())


def test_one_request_a_user_gives_wilsons_and_the_paired_normal_interval():
    ranks, backbone = (np.random.default_rng(1).random((2, 500)) < [[0.2], [0.1]]).astype(int)
    rows = rows_for(np.arange(500), np.zeros(500, int), ranks, backbone)
    expected = stats.binomtest(int(ranks.sum()), 500).proportion_ci(method="wilson")
    assert rows["all", "hit_rate", 10][-2:] == pytest.approx(tuple(expected))
    difference = ranks - backbone
    expected = stats.norm.interval(0.95, difference.mean(), stats.sem(difference, ddof=0))
    assert rows["all", "hit_rate_gain", 10][-2:] == pytest.approx(expected)
    assert ("tail", "hit_rate", 10) not in rows


def test_copies_of_a_users_request_do_not_narrow_the_intervals():
    arrays = np.arange(200), *np.random.default_rng(2).integers(0, 11, (3, 200))
    once, thrice = rows_for(*arrays), rows_for(*(array.repeat(3) for array in arrays))
    for key, row in once.items():
        assert thrice[key][-3:] == pytest.approx(row[-3:])


def test_no_hits_still_have_an_interval():
    assert wilson(0, 100) == pytest.approx((0, 0.037), abs=1e-3)


@pytest.mark.parametrize(("top_k", "cutoffs"), [(3, [1, 3]), (10, [1, 5, 10]), (20, [1, 5, 10, 20])])
def test_no_cutoff_is_longer_than_the_lists(top_k, cutoffs):
    assert [measure.k for measure in measures_for(top_k) if measure.name == "ndcg"] == cutoffs
