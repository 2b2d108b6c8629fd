import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError, load_settings
from cape_spark.runs.publish import publish
from cape_spark.training import job
from cape_spark.training.job import train
from tests.jobs import random_sequences, rows_of, settings_for, write_log

SEQUENCES = {user: [*items, 100, 200] for user, items in random_sequences().items()}


@pytest.fixture
def seen(monkeypatch):
    """The sequences that each training was given."""
    calls, train_tiger = [], job.train_tiger

    def spy(sequences, *others):
        calls.append([sequences.row(user).tolist() for user in range(sequences.row_count)])
        return train_tiger(sequences, *others)

    monkeypatch.setattr(job, "train_tiger", spy)
    return calls


@pytest.fixture
def run_train(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(SEQUENCES))
    defaults = {"train__minutes": 0.001, "evaluate__split": "last-two"}
    return lambda **settings: train(spark, settings_for(tmp_path, **defaults | settings))


def published(folder):
    return load_settings(folder / "out" / "backbone.toml", overrides=["interactions.path=unused"]).backbone


def item_ids(run):
    return [int(item) for item in (run.folder / "index.json").read_json()]


def as_ids(run, sequences):
    ids = item_ids(run)
    return sorted([ids[index] for index in items] for items in sequences)


def test_last_two_holds_out_each_users_last_two_events_and_says_so(run_train, seen, tmp_path):
    run = run_train()
    assert as_ids(run, seen[0]) == sorted(items[:-2] for items in SEQUENCES.values())
    backbone = published(tmp_path)
    assert (backbone.path, backbone.semantic_ids) == (f"{run.folder}/backbone", f"{run.folder}/index.json")
    assert backbone.trained_on == "last-two"
    own = tomllib.loads((run.folder / "backbone.toml").read().to_pybytes().decode())
    assert own["backbone"]["path"] == "backbone"


def test_the_time_split_holds_out_everything_from_the_start_of_validation(run_train, seen, tmp_path):
    start = 1_700_000_000 + 60 * 5
    run = run_train(evaluate__split="time", evaluate__validation_start=start, evaluate__test_start=start + 120)
    assert as_ids(run, seen[0]) == sorted(items[:5] for items in SEQUENCES.values())
    assert (published(tmp_path).trained_on, published(tmp_path).trained_until) == ("time", start)


def test_without_hold_out_it_trains_on_everything(run_train, seen, tmp_path):
    run = run_train(train__hold_out=False)
    assert as_ids(run, seen[0]) == sorted(SEQUENCES.values())
    assert published(tmp_path).trained_on == "all"
    assert published(tmp_path).trained_until == max(time for *_, time in rows_of(SEQUENCES)) + 1

    held_out = run_train()
    assert published(tmp_path).path == f"{run.folder}/backbone"
    assert held_out.record.summary[-1].endswith(f"--config {held_out.folder}/backbone.toml")


def test_given_embeddings_give_ids_to_items_with_no_event_and_new_ones_a_new_model(run_train, tmp_path):
    def with_embeddings(items):
        table = pa.table({"item_id": items, "embedding": [[item % 2, 1 - item % 2] for item in items]})
        pq.write_table(table, tmp_path / "embeddings.parquet")
        return run_train(train__embeddings=tmp_path / "embeddings.parquet")

    index = (with_embeddings([*range(40), 501]).folder / "index.json").read_json()
    assert index["501"][0] == index["1"][0] != index["0"][0]
    assert 502 in item_ids(with_embeddings([*range(40), 502]))


def test_only_a_finished_and_published_model_replaces_an_earlier_one(spark, run_train, seen, tmp_path, monkeypatch):
    first = run_train()
    before = published(tmp_path)
    assert run_train(recommend__exclude_seen=True, evaluate__users=5).folder == first.folder
    assert len(seen) == 1

    with monkeypatch.context() as patch:
        patch.setattr(job, "write_config", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_train(train__seed=1)
    second = run_train(train__seed=1, output__publish=False)
    assert published(tmp_path) == before

    publish(spark, settings_for(tmp_path), second.record.run_id)
    assert published(tmp_path).path == f"{second.folder}/backbone"
    third = run_train(train__seed=2, output__keep_runs=1)
    assert {path.name for path in (tmp_path / "out" / "runs").iterdir()} == {second.folder.name, third.folder.name}


def test_a_log_past_the_limit_is_sampled_alike_on_any_partitions(run_train, seen, monkeypatch):
    monkeypatch.setattr(job, "MAX_EVENTS", 200)
    run = run_train()
    run_train(tables__events_per_task=150, output__run_id="more-shards")
    assert seen[0] == seen[1]
    endings = [items[:-2][-2:] for items in SEQUENCES.values()]  # a hundredth of the limit from each user
    assert as_ids(run, seen[0]) == sorted(endings)
    assert any("the limit is 200" in line for line in run.record.summary)
    assert set(item_ids(run)) == {item for items in SEQUENCES.values() for item in items[:-2]}


def test_a_sample_of_users_comes_near_the_limit(run_train, seen, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MAX_EVENTS", 2000)
    sequences = random_sequences(users=1000)
    write_log(tmp_path / "log.parquet", rows_of(sequences))
    sample = as_ids(run_train(train__hold_out=False), seen[0])
    assert 1700 <= sum(map(len, sample)) <= 2000
    assert all(items in sequences.values() for items in sample)


def test_too_many_items_are_refused(run_train, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MAX_ITEMS", 10)
    with pytest.raises(InputError, match="`cape train` takes 10"):
        run_train()
    assert not (tmp_path / "out" / "backbone.toml").exists()
