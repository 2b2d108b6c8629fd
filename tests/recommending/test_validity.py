import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.catalog.trie import build_trie
from cape_spark.ranking.lists import Lists
from cape_spark.ranking.pool import Pool
from cape_spark.recommending.validity import count_faults
from tests.brute_force import make_requests

TRIE = build_trie(Ragged.from_lists([[token] for token in range(5)]), np.array([True] * 4 + [False]))


def faults(items, seen=(0,), log_prob=(-1, -2), score=(1, 0), caps=()):
    beam = np.zeros((1, 2), np.int8)
    pool = Pool(np.array([[1, 2]], np.int32), np.array([[-1.0, -2.0]]), beam)
    lists = Lists(
        np.array([items], np.int32), np.array([score], float), np.array([log_prob], float), np.zeros((1, 2)), beam
    )
    return count_faults(make_requests([seen], True), pool, lists, TRIE.recommendable, True, caps).tolist()


def test_each_fault_is_found_alone():
    assert faults([1, 2]) == faults([1, PAD], seen=[0, 2, 3]) == [0, 0, 0, 0, 0, 0]
    assert faults([1, 1]) == [1, 0, 0, 0, 0, 0]
    assert faults([1, 0]) == faults([1, 4]) == [0, 1, 0, 0, 0, 0]
    assert faults([1, PAD]) == [0, 0, 1, 0, 0, 0]
    assert faults([1, 2], score=[1, np.nan]) == [0, 0, 0, 1, 0, 0]
    assert faults([2, 1], log_prob=[-2, -1]) == [0, 0, 0, 0, 1, 0]
    assert faults([1, 2], caps=[(np.array([0, 7, 7, 0, PAD]), 1)]) == [0, 0, 0, 0, 0, 1]
    assert faults([1, 2], caps=[(np.array([0, PAD, PAD, 0, PAD]), 1)]) == [0, 0, 0, 0, 0, 0]
