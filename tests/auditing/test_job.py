import json
from collections import Counter

import numpy as np
import pytest

from cape_spark import CheckError, audit, evaluate
from tests import brute_force
from tests.jobs import random_sequences, read, rows_of, settings_for, shuffle_spans, write_log, write_shop


def findings_of(run):
    return {(row["policy"], row["top_n"], row["metric"]): row["value"] for row in read(run, "audit")}


def expansion(table, history, count):
    sums = Counter()
    for item in history:
        entries = slice(table.offsets[item], table.offsets[item + 1])
        sums.update(dict(zip(table.neighbors[entries], table.counts[entries], strict=True)))
    return set(sorted(sums, key=lambda item: (-sums[item], item))[:count])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_without_a_backbone_the_figures_equal_brute_force(spark, tmp_path, monkeypatch, is_shuffled):
    if is_shuffled:
        shuffle_spans(monkeypatch)
    sequences = list(random_sequences(users=150).values())
    write_log(tmp_path / "log.parquet", rows_of(dict(enumerate(sequences))))
    given = {"audit__top_n": [3, 50], "recommend__expansion": 5, "tables__top_n": 3, "tables__events_per_task": 400}
    run = audit(spark, settings_for(tmp_path, **given))
    found = findings_of(run)

    (item_ids, whole), (_, cut) = (brute_force.build_tables(sequences, top_n) for top_n in (50, 3))
    histories = [[item_ids.index(item) for item in sequence[-10:]] for sequence in sequences]
    exact, kept = ([expansion(tables.user, history, 5) for history in histories] for tables in (whole, cut))
    recall = sum(len(one & other) for one, other in zip(exact, kept, strict=True)) / sum(map(len, exact))
    assert found["tail-first", 3, "expansion_recall"] == pytest.approx(recall)
    assert found["tail-first", 3, "user_entries"] == len(cut.user.counts)
    assert found["tail-first", 3, "sequence_mass_kept"] == pytest.approx(
        cut.sequence.counts.sum() / whole.sequence.counts.sum()
    )
    assert found["exact", None, "sequence_entries"] == len(whole.sequence.counts)
    assert found["plain", 3, "expansion_recall"] < recall < 0.95
    for policy in ("plain", "tail-first"):
        assert [
            found[policy, 50, name] for name in ("expansion_recall", "expansion_proved_exact", "evidence_error")
        ] == [1, 1, 0]
    assert run.record.counts["advised_top_n"] == 50
    assert list(json.loads((tmp_path / "out/latest.json").read_text())) == ["audit"]
    with pytest.raises(CheckError, match=r"audit\.floor"):
        audit(spark, settings_for(tmp_path, **given, audit__floor=0.95))


def test_with_a_backbone_hit_rates_equal_evaluates_and_a_sample_is_weighted_back(spark, tmp_path):
    shop = write_shop(tmp_path, random_sequences(users=1500))
    shop |= {"evaluate__split": "last-two", "audit__top_n": [2, 50], "recommend__exclude_seen": False}
    evaluated = evaluate(spark, settings_for(tmp_path, **shop, tables__top_n=2))
    (weight,) = (row["weight"] for row in read(evaluated, "tuning") if row["chosen"] and row["method"] == "cape")
    expected = {
        (row["method"], row["segment"]): row["value"]
        for row in read(evaluated, "metrics")
        if (row["split"], row["metric"], row["k"]) == ("test", "hit_rate", 5)
    }
    found = findings_of(audit(spark, settings_for(tmp_path, **shop, recommend__weight=weight)))
    for cut, method in ((("backbone", None), "backbone"), (("tail-first", 2), "cape")):
        np.testing.assert_allclose(
            [found[*cut, "hit_rate"], found[*cut, "tail_hit_rate"]], [expected[method, "all"], expected[method, "tail"]]
        )
    assert found["tail-first", 50, "top_ten_overlap"] == 1

    sampled = audit(spark, settings_for(tmp_path, **shop, recommend__weight=weight, audit__users=700))
    (row,) = (row for row in read(sampled, "audit") if (row["policy"], row["metric"]) == ("exact", "hit_rate"))
    assert sampled.record.counts["requests"] < 750
    assert row["low"] < found["exact", None, "hit_rate"] < row["high"]
