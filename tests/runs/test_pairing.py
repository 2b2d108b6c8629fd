import json

import pyarrow as pa
import pytest

from cape_spark import InputError, refresh
from cape_spark.backbone.load import load_backbone
from cape_spark.backbone.pairing import Wins, judge, sample_examples
from cape_spark.log.ids import IdLookup
from cape_spark.log.shards import Shard
from tests.backbone.workloads import make_trie
from tests.benchmarks.pairing import wins_of
from tests.jobs import rows_of, settings_for, write_log
from tests.runs.paired_model import FOLDER, ITEMS, sequences

INDEX = json.loads((FOLDER / "index.json").read_text())
LOG = dict(enumerate(sequences(600).tolist()))
MODEL = {"backbone__path": FOLDER, "backbone__semantic_ids": FOLDER / "index.json", "recommend__history": 1}


def shard_of(rows):
    return Shard.of(pa.table(list(map(list, zip(*rows, strict=True))), names=["user", "item", "time"]))


def wins(tmp_path, index, **changes):
    settings = settings_for(tmp_path, **MODEL, **changes)
    return wins_of(settings, load_backbone(settings.backbone, FOLDER, "cpu"), shard_of(rows_of(LOG)), index)


@pytest.mark.parametrize("softmax", ["vocabulary", "legal"])
def test_the_models_own_index_passes(tmp_path, softmax):
    assert judge(wins(tmp_path, INDEX, backbone__softmax=softmax)).random_items > 0.9


@pytest.mark.parametrize(("step", "way"), [(1, "previous"), (-1, "next")])
def test_ids_that_are_off_by_one_beat_random_items_and_are_refused(tmp_path, step, way):
    found = wins(tmp_path, {item: INDEX[str((int(item) + step) % ITEMS)] for item in INDEX})
    assert Wins(*found.mean(axis=0)).random_items > 0.65
    with pytest.raises(InputError, match=f"off by one.* of the {way} id"):
        judge(found)


def test_another_models_index_is_no_better_than_renamed_codes(tmp_path):
    firsts = sorted({first for first, _ in INDEX.values()})
    seconds = sorted({second for _, second in INDEX.values()})
    renamed = dict(zip(firsts + seconds, firsts[::-1] + seconds[::-1], strict=True))
    found = wins(tmp_path, {item: [renamed[token] for token in tokens] for item, tokens in INDEX.items()})
    found[:, 0] = 0.7  # as a model that repeats its history's codes would score
    with pytest.raises(InputError, match="randomly renamed"):
        judge(found)


def test_a_history_holds_nothing_of_its_targets_basket():
    rows = [(1, 5, 100), (1, 6, 200), (1, 7, 200), (2, 8, 100), (2, 9, 100)]
    trie = make_trie(FOLDER, [*INDEX.values(), []])
    ((*history, target),) = sample_examples(shard_of(rows), IdLookup.of(pa.array(range(ITEMS))), trie, 2).tolist()
    assert (history, target in (6, 7)) == ([-1, 5], True)


def test_a_log_that_counts_from_one_is_refused_on_the_first_night(spark, tmp_path):
    write_log(tmp_path / "log.parquet", [(user, item + 1, time) for user, item, time in rows_of(LOG)])
    with pytest.raises(InputError, match=r"off by one.*checks\.pairing"):
        refresh(spark, settings_for(tmp_path, **MODEL, recommend__exclude_seen=False))
