"""A whole `refresh` against plain counting, `generate`, and one forward pass a candidate."""

import pytest

from cape_spark import refresh
from tests import brute_force
from tests.backbone.reference import Reference
from tests.backbone.workloads import make_trie
from tests.jobs import random_sequences, read, settings_for, write_shop
from tests.tiny_backbone import random_semantic_ids

WIDTH, ADDED, TOP_K, WEIGHT = 8, 4, 5, 0.5


def min_max(values):
    low, high = min(values.values()), max(values.values())
    return {item: (value - low) / (high - low) if high > low else 0 for item, value in values.items()}


def test_the_lists_are_those_of_the_methods_rules(spark, tmp_path):
    sequences = random_sequences(users=30)
    given = write_shop(tmp_path, sequences) | {"recommend__exclude_seen": False, "recommend__weight": WEIGHT}
    settings = settings_for(tmp_path, **given)
    rows = read(refresh(spark, settings), "recommendations", "user_id", "rank")

    ids, semantic_ids = brute_force.order_items(sequences.values()), random_semantic_ids(range(44))
    head, ids = brute_force.head_size(len(ids)), ids + sorted(set(range(44)) - set(ids))
    reference = Reference(settings.backbone, make_trie(tmp_path / "model", [semantic_ids[str(item)] for item in ids]))
    indexed = [list(map(ids.index, items)) for items in sequences.values()]
    users, windows = brute_force.count_users(indexed), brute_force.count_windows(indexed)
    histories = [items[-10:] for items in indexed]
    for user, history, found in zip(sequences, histories, reference.generate(histories, WIDTH)[0], strict=True):
        beam = [reference.items[tuple(codes)][0] for codes in found.tolist()]
        sums = {item: sum(users[had][item] for had in history) for item in range(head, len(ids)) if item not in beam}
        pool = beam + sorted(filter(sums.get, sums), key=lambda item: (-sums[item], item))[:ADDED]
        wholes = reference.log_probs(history)[1]
        log_prob = {item: wholes[reference.ids[item]] for item in pool}
        evidence = {item: sum(windows[had][item] for had in history) / len(history) * (item >= head) for item in pool}
        score = {item: min_max(log_prob)[item] + WEIGHT * min_max(evidence)[item] for item in pool}
        first = max(beam, key=log_prob.get)
        listed = sorted(pool, key=lambda item: (item != first, -score[item], -log_prob[item], item))[:TOP_K]

        own = [row for row in rows if row["user_id"] == user]
        assert [row["item_id"] for row in own] == [ids[item] for item in listed]
        assert [row["source"] for row in own] == ["beam" if item in beam else "cooccurrence" for item in listed]
        for column, values in (("score", score), ("log_prob", log_prob), ("cooccurrence", evidence)):
            assert [row[column] for row in own] == pytest.approx([values[item] for item in listed], abs=1e-4)
    assert {row["source"] for row in rows} == {"beam", "cooccurrence"}
