from collections import Counter

import numpy as np
import pytest

from cape_spark.arrays import PAD, Ragged
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.rankers import make_ranker
from cape_spark.ranking.tables import SEQUENCE, USER, Table, Tables
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import build_tables, make_requests
from tests.ranking.cases import for_random_seeds, present, proposed, random_case, row_of, scored_pool


def scaled(values):
    low, high = min(values.values()), max(values.values())
    return {item: (value - low) / (high - low) if high > low else 0 for item, value in values.items()}


def plain_ranking(tables, history, log_prob, settings):
    read = [tables.sequence] + [tables.sides["head_sequence_cooccurrence"]] * (settings.cooccurrence_for == "all")
    rows = [row_of(table, item) for table in read for item in history]
    evidence = {item: sum(row.get(item, 0) for row in rows) / len(history) for item in log_prob}
    score = {item: scaled(log_prob)[item] + settings.weight * scaled(evidence)[item] for item in log_prob}
    first = list(log_prob)[: settings.lock_first]
    order = first + sorted(set(log_prob) - set(first), key=lambda item: (-score[item], -log_prob[item], item))
    return [(item, score[item], log_prob[item], evidence[item]) for item in order[: settings.top_k]]


@for_random_seeds
def test_expansion_equals_brute_force(seed):
    case = random_case(seed)
    count = int(case.rng.choice([0, 1, 4, 30]))
    ranker = make_ranker(RecommendSettings(expansion=count))
    added = proposed(ranker, case.inputs, case.requests, case.beam)
    assert added.dtype == np.int32
    for number, history in enumerate(case.requests.history):
        sums = sum((Counter(row_of(case.tables.user, item)) for item in history), Counter())
        barred = {*case.beam[number], *case.requests.seen.row(number)}
        allowed = [item for item in sums if case.recommendable[item] and item not in barred]
        assert added[number].tolist() == (sorted(allowed, key=lambda item: (-sums[item], item)) + [PAD] * count)[:count]


@for_random_seeds
def test_ranking_equals_brute_force(seed):
    case = random_case(seed)
    settings = RecommendSettings(
        expansion=5,
        top_k=int(case.rng.choice([1, 4, 20])),
        weight=case.rng.choice([0, 0.25, 5]),
        cooccurrence_for=str(case.rng.choice(["tail", "all"])),
        lock_first=case.rng.random() < 0.7,
    )
    ranker = make_ranker(settings)
    pool = scored_pool(case.rng, case.beam, proposed(ranker, case.inputs, case.requests, case.beam))
    lists = ranker.rank(case.inputs, case.requests, pool)
    for number in np.flatnonzero(pool.items[:, 0] != PAD):
        log_prob = dict(zip(pool.items[number].tolist(), pool.log_prob[number].tolist(), strict=True))
        log_prob.pop(PAD, None)
        expected = plain_ranking(case.tables, present(case.requests.history[number]), log_prob, settings)
        columns = np.array([lists.items, lists.score, lists.log_prob, lists.cooccurrence])[:, number].T
        np.testing.assert_allclose(columns[lists.items[number] != PAD], expected, rtol=1e-6)
        in_beam = np.isin(lists.items[number], case.beam[number]) | (lists.items[number] == PAD)
        assert (lists.origin[number] == np.where(in_beam, Origin.BEAM, Origin.COOCCURRENCE)).all()


@pytest.mark.parametrize("name", ["cape", "blend"])
def test_a_pool_of_popular_items_keeps_its_order(name):
    _, tables = build_tables([[0, 1, 2], [0, 1, 3, 4], [0, 3, 4]])
    pool = Pool(np.int32([[0, 1, 3, 4]]), np.zeros((1, 4), np.float32), np.full((1, 4), Origin.POPULAR, np.int8))
    ranker = make_ranker(RecommendSettings(ranker=name, weight=5, tail_bonus=3, top_k=3))
    lists = ranker.rank(
        Inputs(tables, np.ones(5, bool), ranker.settings), make_requests([[2]], exclude_seen=True), pool
    )
    assert lists.items.tolist() == [[0, 1, 3]]
    assert lists.score.tolist() == [[0, 0, 0]]


def test_equal_scores_and_no_evidence_leave_the_backbones_order():
    _, tables = build_tables([[0], [1], [2], [3]])
    pool = Pool(np.int32([[1, 2, 3]]), np.full((1, 3), -2, np.float32), np.zeros((1, 3), np.int8))
    settings = RecommendSettings(top_k=4)
    lists = make_ranker(settings).rank(Inputs(tables, np.ones(4, bool), settings), make_requests([[0]], True), pool)
    assert lists.items.tolist() == [[1, 2, 3, PAD]]
    assert lists.score.tolist() == [[0, 0, 0, 0]]


def test_a_hot_item_ten_times_in_a_history_counts_ten_times_without_overflow():
    most = 2**31 - 1
    table = Table(np.int64([0, 2, 2, 2]), np.int32([2, 1]), np.int32([most, most - 1]), np.int32([0] * 3), np.zeros(3))
    tables, ranker = Tables(1, np.ones(3), {USER: table, SEQUENCE: table}), make_ranker(RecommendSettings(expansion=2))
    requests = Requests(np.zeros((1, 10), np.int32), Ragged.from_lists([[]]))
    assert proposed(ranker, Inputs(tables, np.ones(3, bool), ranker.settings), requests, np.int32([[0]])).tolist() == [
        [2, 1]
    ]
    assert ranker.evidence(tables, requests, np.int32([[2, 1]])).tolist() == [[most, most - 1]]
