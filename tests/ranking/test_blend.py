from collections import Counter

import numpy as np
import pytest

from cape_spark.arrays import PAD
from cape_spark.ranking.rankers import make_ranker
from cape_spark.settings.lists import RecommendSettings
from tests.ranking.cases import for_random_seeds, present, proposed, random_case, row_of, scored_pool


def plain_mix(tables, history):
    mix, whole = Counter(), sum(1 / n for n in range(1, len(history) + 1))
    for n, item in enumerate(reversed(history), 1):
        for table in (tables.sequence, tables.sides["head_sequence_cooccurrence"]):
            for other, count in row_of(table, item).items():
                total = tables.sequence.total[item] + tables.sides["head_sequence_cooccurrence"].total[item]
                mix[other] += (count - 0.6) / (total + 50) / n / whole
    return mix


@for_random_seeds
def test_blend_equals_its_definition(seed):
    case = random_case(seed)
    tables, events = case.tables, [*case.tables.events, 0, 0, 0]
    settings = RecommendSettings(ranker="blend", expansion=4, top_k=6, weight=1.5, tail_bonus=2, repeat_bonus=-1)
    ranker = make_ranker(settings)
    added = proposed(ranker, case.inputs, case.requests, case.beam)
    pool = scored_pool(case.rng, case.beam, added)
    lists = ranker.rank(case.inputs, case.requests, pool)
    for number in np.flatnonzero(case.beam[:, 0] != PAD):
        history = present(case.requests.history[number])
        mix, barred = plain_mix(tables, history), {*case.beam[number], *case.requests.seen.row(number)}
        allowed = {item for item in mix if item >= tables.head_size and case.recommendable[item]} - barred
        assert set(present(added[number])) <= allowed
        best = sorted((mix[item] for item in allowed), reverse=True)[:4]
        assert [mix[item] for item in present(added[number])] == pytest.approx(best)

        log_prob = dict(zip(pool.items[number], pool.log_prob[number].tolist(), strict=True))
        log_prob.pop(PAD, None)
        chance = {item: mix[item] / ((events[item] + 5) / (events[tables.head_size] + 5)) ** 0.5 for item in log_prob}
        score = {
            item: log_prob[item]
            + 1.5 * np.log((max(chance.values()) if item in history else chance[item]) + 3e-4)
            + 2 * (item >= tables.head_size)
            - (item in history)
            for item in log_prob
        }
        first, *others = listed = present(lists.items[number])
        assert first == case.beam[number, 0]
        assert [score[item] for item in others] == pytest.approx(sorted(list(score.values())[1:], reverse=True)[:5])
        assert lists.score[number, : len(listed)] == pytest.approx([score[item] for item in listed], abs=1e-5)
        assert lists.cooccurrence[number, : len(listed)] == pytest.approx([chance[item] for item in listed])
