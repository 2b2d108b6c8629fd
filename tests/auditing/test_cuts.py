import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cape_spark.arrays import PAD, shared_count
from cape_spark.auditing.advice import advise
from cape_spark.auditing.cuts import PLAIN, TAIL_FIRST, Cut, cut_table, proves_exact
from cape_spark.auditing.exact import ColumnBlock, best_in_block, sums_in_block
from cape_spark.auditing.losses import GAIN_KEPT
from cape_spark.auditing.sizes import Finding, sample_rows
from cape_spark.ranking.sums import largest_sums, plain_mix, sums_at
from cape_spark.tables.build import to_sparse
from tests import brute_force

SEQUENCES = st.lists(st.lists(st.integers(0, 14), min_size=1, max_size=6), min_size=3, max_size=25)
CUTS = st.builds(Cut, st.sampled_from([TAIL_FIRST, PLAIN]), st.integers(1, 6))


def counted(sequences, top_n):
    item_ids, tables = brute_force.build_tables(sequences, top_n)
    return [[item_ids.index(item) for item in sequence] for sequence in sequences], tables, np.arange(len(item_ids))


@given(SEQUENCES, CUTS)
def test_a_cut_of_the_widest_table_equals_counting_for_that_cut(sequences, cut):
    sequences, tables, rows = counted(sequences, 6)
    columns = range(0 if cut.policy == PLAIN else tables.head_size, len(rows))
    expected = brute_force.truncate(brute_force.count_users(sequences), len(rows), columns, cut.top_n)
    kept, entries = cut_table(*tables.both("user_cooccurrence"), rows, cut)
    assert entries.tolist() == np.diff(expected.offsets).tolist()
    assert kept.neighbors.tolist() == expected.neighbors[expected.neighbors >= tables.head_size].tolist()
    assert kept.largest_dropped.tolist() == expected.largest_dropped.tolist()


@settings(max_examples=400)
@given(SEQUENCES, CUTS | st.just(Cut(PLAIN, 15)) | st.just(Cut(TAIL_FIRST, 15)), st.integers(1, 3), st.booleans())
def test_proved_exact_is_never_wrong_and_an_n_above_the_longest_row_loses_nothing(sequences, cut, count, exclude_seen):
    sequences, tables, rows = counted(sequences, 15)
    requests, everything = brute_force.make_requests(sequences, exclude_seen), np.ones(len(rows), bool)
    beam = np.array([[len(sequence) % len(rows), PAD] for sequence in sequences], np.int32)
    table = cut_table(*tables.both("user_cooccurrence"), rows, cut).tail
    added, exact = (
        largest_sums(source, plain_mix(requests.history), count, beam, requests.seen, everything)
        for source in (table, tables.user)
    )
    proved = proves_exact(table, requests, beam, added, everything)
    assert (shared_count(added, exact) == (exact != PAD).sum(axis=1))[proved].all()
    if cut.top_n == 15:
        assert proved.all()
        np.testing.assert_equal(added, exact)


@given(SEQUENCES, st.integers(0, 4), st.booleans())
def test_a_block_of_columns_gives_what_the_rankers_kernels_give(sequences, count, exclude_seen):
    sequences, tables, rows = counted(sequences, 15)
    requests, allowed = brute_force.make_requests(sequences, exclude_seen), rows % 5 != 4
    beam = np.array([[len(sequence) % len(rows), PAD] for sequence in sequences], np.int32)
    whole = to_sparse(tables.user, len(rows))[:, tables.head_size :].sorted_indices()
    block, mix = (
        ColumnBlock(whole.indptr, whole.indices, whole.data, tables.head_size, len(rows)),
        plain_mix(requests.history),
    )
    added = best_in_block(block, requests.history, count, beam, requests.seen, allowed)
    np.testing.assert_equal(added, largest_sums(tables.user, mix, count, beam, requests.seen, allowed))
    items = np.hstack([beam, added])
    np.testing.assert_equal(sums_in_block(block, requests.history, items), sums_at(tables.user, mix, items))


def test_stratified_rows_stand_for_the_whole_catalog():
    sample = sample_rows(1_000_000, 200_000, 10**8, seed=0)
    assert len(np.unique(sample.rows)) == len(sample.rows) < 30_000
    assert sample.weights @ (1 / (1 + sample.rows)) == pytest.approx((1 / np.arange(1, 1_000_001)).sum(), rel=0.01)


@pytest.mark.parametrize(
    ("intervals", "top_n", "words"),
    [
        ({10: (0.5, 0.6), 50: (0.96, 0.98), 100: (0.99, 1)}, 50, "Use top_n = 50"),
        ({10: (0.5, 0.6), 50: (0.7, 0.8)}, None, "No N meets"),
        ({10: (0.5, 0.6), 50: (0.93, 1.01)}, None, "About 4,00"),
        ({}, None, "Too little to tell"),
    ],
)
def test_the_advice_goes_by_the_whole_interval(intervals, top_n, words):
    findings = [
        Finding(TAIL_FIRST, size, GAIN_KEPT, (low + high) / 2, low, high) for size, (low, high) in intervals.items()
    ]
    advice = advise(findings, GAIN_KEPT, 0.95, 1000, 10**6)
    assert advice.top_n == top_n
    assert words in advice.verdict + advice.reason
