import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.arrays import Ragged
from cape_spark.ranking.sums import plain_mix, sums_at
from cape_spark.ranking.tables import SEQUENCE, USER, Table, map_array
from cape_spark.tables.blocks import grid, plan_blocks
from cape_spark.tables.kernel import Spans, count_rows
from cape_spark.tables.spans import Product, Selection, Sequences
from tests import brute_force

NONE = np.empty(0, np.int32)


def count(sequences, table, columns, top_n, window=10, item_count=12):
    shard = Sequences(Ragged.from_lists(sequences), NONE, NONE, np.arange(item_count, dtype=np.int32), window, 10**6)
    return count_rows(shard.spans(Product(table, Selection(0, item_count), columns)), 0, item_count, top_n)


@given(
    st.lists(st.lists(st.integers(0, 11), max_size=15), min_size=1),
    st.integers(1, 6),
    st.integers(1, 4),
    st.integers(0, 11),
    st.sampled_from([1, 100]),
)
def test_rows_equal_brute_force(sequences, top_n, window, head_size, copies):
    sequences *= copies  # large counts are sorted another way
    references = {USER: brute_force.count_users(sequences), SEQUENCE: brute_force.count_windows(sequences, window)}
    for table, rows in references.items():
        found = count(sequences, table, Selection(head_size, 12), top_n, window)
        np.testing.assert_equal(found, brute_force.truncate(rows, 12, range(head_size, 12), top_n))


@pytest.mark.parametrize("top_n", [1, 30, 10_000])
def test_long_rows_of_mostly_single_counts_equal_brute_force(top_n):
    random = np.random.default_rng(0)
    sequences = [[0, *(20_000 * random.random(size) ** 2).astype(int).tolist()] for size in [9] * 600 + [500]]
    found = count(sequences, USER, Selection(0, 20_000), top_n, item_count=20_000)
    np.testing.assert_equal(
        found, brute_force.truncate(brute_force.count_users(sequences), 20_000, range(20_000), top_n)
    )


def test_columns_far_apart_come_in_index_order():
    columns = np.random.default_rng(0).choice(3_000_000, 500, replace=False).astype(np.int32)
    spans = Spans(np.array([0, 2]), np.array([0, 400]), np.array([500, 100], np.int32), columns)
    row = count_rows(spans, int(columns[0]), 3_000_000, 1000)
    assert row.neighbors.tolist() == sorted(columns[400:]) + sorted(columns[1:400])


def test_rows_may_lie_beyond_the_columns():
    spans = Spans(np.array([0, 1]), np.array([0]), np.array([2], np.int32), np.array([1, 0], np.int32))
    assert count_rows(spans, 2**30, 2, 5).neighbors.tolist() == [0, 1]


def test_no_count_wraps_when_70_000_users_share_a_pair():
    row = count([[0, 49_999]] * 70_000, USER, Selection(0, 50_000), 5, item_count=50_000)
    assert (row.neighbors.tolist(), row.counts.tolist()) == ([49_999, 0], [70_000, 70_000])


def test_offsets_past_2_to_the_31_reach_the_kernel_and_the_lookup(tmp_path):
    far = 2**31 + 5
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(4 * far)
        file.write(np.array([7, 9], np.int32))
    values, zero = map_array(tmp_path / "sparse", np.int32), np.zeros(1, np.int32)
    assert count_rows(
        Spans(np.array([0, 1]), np.array([far]), np.array([2], np.int32), values), 0, 10, 5
    ).neighbors.tolist() == [7, 9]
    table = Table(np.array([far, far + 2]), values, values, zero, zero.astype(np.int64))
    assert sums_at(table, plain_mix(zero[None]), np.array([[9, 8]], np.int32)).tolist() == [[9, 0]]


@pytest.mark.parametrize("blocks", [8, 2000])
def test_blocks_share_a_power_laws_work_evenly(blocks):
    work = 1 / np.arange(1, 2_000_001)
    work[:2000] = 0  # hot rows, which no block holds
    edges = grid(len(work))
    planned = plan_blocks(np.add.reduceat(work, edges[:-1]), 2000, len(work), 2, blocks)
    assert [start for start, _ in planned] == [2000, *(stop for _, stop in planned[:-1])]
    assert planned[-1][1] == len(work)
    assert max(work[start:stop].sum() for start, stop in planned) < 1.2 * work.sum() / blocks
