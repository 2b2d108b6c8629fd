import numpy as np
import pytest

from cape_spark.arrays import PAD
from cape_spark.ranking.exposure import gini
from cape_spark.ranking.lists import top_lists
from cape_spark.ranking.pool import Pool
from cape_spark.recommending.diagnostics import diagnostics, summarize

ITEMS = np.int32([[0, 1, 2, 4], [1, 0, 3, PAD], [0, PAD, PAD, PAD]])
LOG_PROB = np.where(ITEMS == PAD, -np.inf, [-1, -2, -3, -4]).astype(np.float32)
SOURCE = np.int8([[0, 0, 0, 1], [0, 0, 0, 1], [2, 2, 2, 2]])
SCORE = np.array([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]], float)
RECOMMENDABLE = np.array([True] * 5 + [False])


def summary_of(rows):
    pool = Pool(ITEMS[rows], LOG_PROB[rows], SOURCE[rows])
    return summarize(pool, top_lists(pool, SCORE[rows], SCORE[rows], top_k=2, lock_first=True), head_size=2)


def test_rows_of_a_small_example():
    rows = {row[:3]: row.value for row in diagnostics([summary_of([0, 1, 2])], "cape", 2, RECOMMENDABLE)}
    expected = {
        ("backbone", "tail", "beam_share"): 2 / 6,
        ("backbone", "tail", "list_share"): 0,
        ("backbone", "all", "coverage"): 2 / 5,
        ("cape", "tail", "list_share"): 1 / 5,
        ("cape", "tail", "coverage"): 1 / 3,
        ("cape", "all", "lists"): 3,
        ("cape", "all", "popular_lists"): 1,
        ("cape", "all", "short_lists"): 1,
        ("cape", "all", "first_places_changed"): 0,
        ("cape", "all", "places_changed"): 1 / 3,
        ("cape", "all", "new_items"): 1 / 3,
        ("cape", "tail", "added_items_listed"): 1 / 3,
    }
    assert {key: rows[key] for key in expected} == pytest.approx(expected)


def test_rows_do_not_depend_on_chunks():
    chunks = [summary_of([0]), summary_of([2]), summary_of([]), summary_of([1])]
    whole = [summary_of([0, 1, 2])]
    assert diagnostics(chunks, "cape", 2, RECOMMENDABLE) == diagnostics(whole, "cape", 2, RECOMMENDABLE)


def test_gini_is_half_the_relative_mean_difference():
    counts = np.random.default_rng(0).integers(0, 50, 30)
    assert gini(counts) == pytest.approx(np.abs(counts[:, None] - counts).mean() / counts.mean() / 2)
