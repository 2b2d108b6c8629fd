"""`largest_sums` against sorting, on rows long enough that it passes most items over."""

from collections import Counter

import numpy as np
import pytest

from cape_spark.arrays import PAD, Ragged
from cape_spark.ranking.lists import by_log_prob
from cape_spark.ranking.sums import Mix, largest_sums
from cape_spark.ranking.tables import Table


@pytest.mark.parametrize("count", [1, 25, 700])
@pytest.mark.parametrize(("jitter", "discount"), [(0, 0.0), (1e-12, 0.0), (0.5, 0.6), (0, 1.5)])
def test_the_largest_sums_are_those_of_sorting_even_when_they_nearly_tie(count, jitter, discount):
    random, items = np.random.default_rng(count), 900
    rows = Ragged.from_lists(random.choice(items, random.integers(150), replace=False) for _ in range(items))
    counts = random.geometric(0.8, len(rows.values)).astype(np.int32)
    table = Table(rows.offsets, rows.values, counts, np.zeros(items, np.int32), np.zeros(items, np.int64))
    history = random.integers(PAD, items, (30, 10), np.int32)
    mix = Mix(history, 1 + jitter * random.random(history.shape), discount)
    beam, allowed = random.integers(PAD, items, (30, 50), np.int32), random.random(items) < 0.8
    seen = Ragged.from_lists(np.unique(random.integers(items, size=10 * row)) for row in range(30))

    best = largest_sums(table, mix, count, beam, seen, allowed)

    for request, chosen in enumerate(best):
        sums = Counter()
        for row, weight in zip(history[request], mix.weights[request], strict=True):
            for entry in range(*rows.offsets[row : row + 2]) if row != PAD else ():
                sums[rows.values[entry]] += weight * (counts[entry] - discount)
        barred = {*beam[request], *seen.row(request)}
        wanted = sorted((-total, item) for item, total in sums.items() if total > 0 and allowed[item])
        assert chosen[chosen != PAD].tolist() == [item for _, item in wanted if item not in barred][:count]


def test_a_beam_is_ordered_by_log_prob_and_then_by_index():
    items, log_probs = by_log_prob(np.int32([[PAD, 9, 4, 7, 2]]), np.float32([[-np.inf, -1.5, -1.5, 0, -30]]))
    assert (items.tolist(), log_probs.tolist()) == ([[7, 4, 9, 2, PAD]], [[0, -1.5, -1.5, -30, -np.inf]])
