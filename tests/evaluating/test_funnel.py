import numpy as np
import pytest

from cape_spark.arrays import PAD, Ragged
from cape_spark.evaluating.funnel import Diagnosis, Funnel, count_funnel, count_shared_first_codes
from cape_spark.log.chunks import Targets
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from tests.brute_force import build_tables, make_requests


def diagnosis_of(in_beam, listed, recovered, repeats=0):
    return Diagnosis(Funnel(2000, repeats, 1000, 0, in_beam, listed, 1000 - in_beam, recovered), [], (0, 0))


def test_each_target_falls_in_one_part_of_the_funnel():
    _, tables = build_tables([[0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 5, 6]])
    head, listed, unlisted, seen, recovered, lost, ineligible, unknown = 0, 1, 2, 3, 4, 5, 6, PAD
    items = np.int32([head, listed, unlisted, seen, recovered, lost, ineligible, unknown])
    row = np.int32([0, 1, 2, 4, PAD]), np.float32([-1, -2, -3, -1, -np.inf]), np.int8([0, 0, 0, 1, 0])
    pool = Pool(*(np.tile(array, (8, 1)) for array in row))
    requests, targets = make_requests([[seen]] * 8, exclude_seen=True), Targets(np.arange(8), items, items == seen)
    funnel, pruned = count_funnel(Inputs(tables, np.arange(7) != ineligible, None), requests, targets, pool, k=2)
    assert funnel == Funnel(targets=8, repeats=1, tail=7, barred=3, in_beam=2, listed=1, pruned=2, recovered=1)
    assert items[pruned].tolist() == [recovered, lost]


def test_shared_first_codes_count_only_items_with_an_id():
    assert count_shared_first_codes(Ragged.from_lists([[7, 1], [], [7, 2], [], [8, 7], [7]]), head_size=2) == (2, 3)


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        pytest.param((119, 37, 72), "Change the ranking", id="the paper's Industrial and Scientific"),
        pytest.param((52, 40, 242), "Expand recall", id="the paper's LastFM"),
        ((100, 30, 200), "Both: expand recall and change the ranking"),
        ((0, 0, 0), "Expand recall"),
        ((900, 800, 10), "The backbone keeps its tail"),
    ],
)
def test_the_verdict(counts, verdict):
    assert diagnosis_of(*counts).verdict() == verdict


@pytest.mark.parametrize(
    ("repeats", "exclude_seen", "warns"), [(0, True, False), (0, False, True), (900, True, True), (900, False, False)]
)
def test_advice_comes_where_exclude_seen_does_not_suit_the_targets(repeats, exclude_seen, warns):
    assert len(list(diagnosis_of(1, 1, 1, repeats).warnings(exclude_seen))) == warns
