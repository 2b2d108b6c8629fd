import tomllib
from pathlib import Path

import numpy as np
import pytest

import cape_spark
from cape_spark.errors import InputError
from cape_spark.evaluating.methods import BASELINES, all_methods
from cape_spark.runs.overlap import UNCHECKED
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import build_tables
from tests.jobs import lists_of, overrides_for, random_sequences, read, rows_of, write_log, write_shop
from tests.report.test_page import Page
from tests.tiny_backbone import write_backbone

SEQUENCES = random_sequences(users=150, items=60)
START = 1_700_000_000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    backbone = write_backbone(tmp_path_factory.mktemp("model"), range(60))
    return {"backbone__path": backbone.path, "backbone__semantic_ids": backbone.semantic_ids}


def settings_for(folder, model, sequences=SEQUENCES, configs=(), **settings):
    write_log(folder / "log.parquet", rows_of(sequences))
    usual = {
        "checks__pairing": "false",
        "recommend__exclude_seen": "true",
        "recommend__beam_width": 20,
        "recommend__expansion": 8,
        "evaluate__split": "last-two",
    }
    return cape_spark.load_settings(*configs, overrides=overrides_for(folder, **model | usual | settings))


def metrics_of(run):
    return {tuple(row.values())[:5]: row["value"] for row in read(run, "metrics")}


def report_of(run):
    return Page(Path(run.folder.path, "report.html").read_text())


@pytest.fixture(scope="module")
def run(spark, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate") / "<b>logs"
    return cape_spark.evaluate(spark, settings_for(folder, model, evaluate__methods="all"))


def test_every_method_is_tuned_and_measured_on_both_splits(run):
    names, metrics = set(all_methods(RecommendSettings(exclude_seen=True))), metrics_of(run)
    assert sorted(row["method"] for row in read(run, "tuning") if row["chosen"]) == sorted(names)
    for name in names:
        for split in ("validation", "test"):
            assert metrics[split, name, "all", "hit_rate", 10] <= metrics[split, name, "all", "in_pool", None]
        assert 0 < metrics["test", name, "all", "coverage", 10] <= 1
    for name in names - {
        "backbone",
        *BASELINES,
        "blend-alone",
        "wide-beam",
        "wide-beam-cape",
        "diverse-beam",
        "cape-unlocked",
    }:
        assert metrics["test", name, "all", "hit_rate_gain", 1] == 0
    assert set(run.record.tables) == {"metrics", "tuning", "diagnosis"}


def test_the_diagnosis_agrees_with_the_log_and_the_metrics(run):
    asked = [items for items in SEQUENCES.values() if len(items) > 1]
    item_ids, tables = build_tables([items[:-2] for items in asked])
    part = {row["metric"]: row["part"] for row in read(run, "diagnosis")}
    assert run.record.counts["test"]["requests"] == len(asked)
    assert run.record.counts["test"]["without_history"] == len(SEQUENCES) - len(asked)
    assert part["tail_targets"] == sum(items[-1] not in item_ids[: tables.head_size] for items in asked)
    assert part["repeats"] == sum(items[-1] in items[:-1] for items in asked)
    pruned = sum(part[f"pruned_at_level_{level}"] for level in (1, 2, 3))
    assert part["barred"] + part["in_beam"] + pruned == part["tail_targets"]
    hit_rate = metrics_of(run)["test", "backbone", "tail", "hit_rate", 10]
    assert hit_rate == pytest.approx(part["listed_from_beam"] / part["tail_targets"])


def test_the_report_has_the_verdict_the_warnings_and_paths_as_text(run):
    page = report_of(run)
    assert {run.record.summary[0].removesuffix("."), UNCHECKED, run.record.settings["interactions"]["path"]} <= set(
        page.texts
    )
    assert any("repeats, which no list can hit" in text for text in page.texts)
    assert "b" not in page.tags


@pytest.mark.parametrize(("method", "file"), [("cape", "tuned.toml"), ("blend", "tuned-blend.toml")])
def test_refresh_on_the_training_events_with_the_tuned_file_gets_the_validation_hits(
    spark, model, run, tmp_path, method, file
):
    training = {user: items[:-2] for user, items in SEQUENCES.items() if len(items) > 2}
    tuned = Path(run.folder.path, file)
    assert tomllib.loads(tuned.read_text())["recommend"]["tuned_by"] == run.record.run_id
    refreshed = cape_spark.refresh(spark, settings_for(tmp_path, model, training, [tuned]))
    hits = [SEQUENCES[user][-2] in items for user, items in lists_of(refreshed).items()]
    assert metrics_of(run)["validation", method, "all", "hit_rate", 10] == pytest.approx(np.mean(hits))
    assert not any("untuned" in line for line in refreshed.record.summary)


def test_other_test_targets_and_other_chunks_change_no_tuning(spark, model, run, tmp_path):
    changed = {user: [*items[:-1], (items[-1] + 7) % 60] for user, items in SEQUENCES.items()}
    methods = ["cape", "blend", "random-tail"]
    settings = settings_for(tmp_path, model, changed, evaluate__methods=methods, recommend__users_per_task=50)
    other = cape_spark.evaluate(spark, settings)
    assert read(other, "tuning") == [
        row for row in read(run, "tuning") if row["method"] in ["backbone", *BASELINES, *methods]
    ]
    assert read(other, "diagnosis") != read(run, "diagnosis")


def test_a_time_split_on_a_sample_of_users_makes_a_request_for_each_held_out_event(spark, model, tmp_path):
    settings = settings_for(
        tmp_path,
        model,
        {user: [(user + 3 * step) % 60 for step in range(10)] for user in range(100)},
        evaluate__split="time",
        evaluate__validation_start=START + 60 * 5,
        evaluate__test_start=START + 60 * 7,
        evaluate__users=30,
        evaluate__refresh_hours=0,
        backbone__trained_until=START + 60 * 5,
    )
    run = cape_spark.evaluate(spark, settings)
    assert [run.record.counts[split]["requests"] for split in ("validation", "test")] == [60, 90]
    assert UNCHECKED not in report_of(run).texts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone__trained_on": "all"}, "backbone.trained_on"),
        ({"backbone__trained_on": "last-two", "evaluate__split": "time"}, 'Set evaluate.split = "last-two"'),
        ({"backbone__trained_on": "time", "backbone__trained_until": START + 600}, "backbone.trained_until"),
        (
            {"backbone__trained_on": "time", "backbone__trained_until": START + 600, "evaluate__split": "time"},
            "backbone.trained_until",
        ),
    ],
)
def test_a_split_that_the_backbone_saw_is_refused(spark, model, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        cape_spark.evaluate(spark, settings_for(tmp_path, model, **settings))


def test_the_given_split_counts_train_alone_with_a_decoder_only_backbone(spark, tmp_path):
    sequences = random_sequences()
    lines = {"train": [], "valid": [], "test": []}
    for user, items in sequences.items():
        for place in range(1, len(items)):
            part = {1: "test", 2: "valid"}.get(len(items) - place, "train")
            lines[part].append(f'{user},"{items[:place][-10:]}",{items[place]}\n')
    (tmp_path / "splits").mkdir()
    for part, rows in lines.items():
        (tmp_path / f"splits/{part}.csv").write_text("user_id,history_item_id,item_id\n" + "".join(rows))
    log = {"interactions__path": tmp_path / "splits", "interactions__format": "minionerec"}
    overrides = overrides_for(tmp_path, **write_shop(tmp_path, family="qwen2"), **log)
    counts = cape_spark.evaluate(spark, cape_spark.load_settings(overrides=overrides)).record.counts
    assert (counts["validation"]["requests"], counts["test"]["requests"]) == (len(lines["valid"]), len(lines["test"]))
    assert counts["items"] == len({item for items in sequences.values() if len(items) > 3 for item in items[:-2]})
