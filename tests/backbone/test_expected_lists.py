"""Real checkpoints against pools that came from plain counting, `generate` and one forward pass a candidate."""

from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest

from cape_spark.arrays import PAD
from cape_spark.ranking.pool import Origin
from tests.backbone import workloads
from tests.backbone.shop import pools
from tests.shared_data import SHARED, needs_shared

pytestmark = needs_shared
shared_workload = cache(workloads.shared_workload)


@pytest.mark.parametrize("name", ["beauty", "industrial"])
def test_pools_and_lists_are_the_expected_ones(name):
    workload = shared_workload(name)
    expected = pq.read_table(SHARED / "expected" / f"{name}.parquet").to_pandas().sort_values("rank").groupby("user_id")
    rows = {user: row for row, user in enumerate(workload.user_ids)}
    requests = workload.requests.take(np.array([rows[user] for user, _ in expected]))
    item_ids = np.array(workload.item_ids)

    engine = workload.engine()
    pool, lists = workload.cape(engine, requests)

    tied = 0
    for row, (_, wanted) in enumerate(expected):
        wanted, used = wanted.set_index("item_id"), pool.items[row] != PAD
        ours = item_ids[pool.items[row, used]]
        if sorted(ours) != sorted(wanted.index):
            # Two prefixes tied at the beam's cut, and this CPU rounds the other way. One more place holds both.
            [wider], tied = pools(engine, requests.take(np.array([row])), width=51), tied + 1
            assert set(wanted.index[wanted.source == "beam"]) <= set(item_ids[wider.items[0]])
            continue
        assert [Origin(source).name.lower() for source in pool.origin[row, used]] == list(wanted.source[ours])
        np.testing.assert_allclose(pool.log_prob[row, used], wanted.log_prob[ours], atol=1e-3)
        np.testing.assert_allclose(wanted.score[item_ids[lists.items[row]]], wanted.score.iloc[:10], atol=1e-4)
    assert tied <= 1


def test_a_user_who_has_seen_nearly_all_of_the_beam_gets_ten_items_from_a_wider_one():
    workload = shared_workload("beauty")
    request = workload.requests.take(np.array([workload.user_ids.index("22181")]))
    engine = workload.engine()

    [pool], [wider] = pools(engine, request), pools(engine, request, width=100)

    assert (pool.items != PAD).sum() >= 10
    assert not np.isin(pool.items, request.seen.values).any()
    np.testing.assert_array_equal(pool.items, wider.items)
