import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from cape_spark import BusyError, CheckError, InputError, build_tables, publish, recommend, refresh
from cape_spark.cli import main
from cape_spark.tables import job as tables_job
from tests.jobs import lists_of, overrides_for, random_sequences, rows_of, settings_for, write_log, write_shop


def published(folder, table="recommendations"):
    return json.loads((folder / "out/latest.json").read_text())[table].split("/")[1]


def test_a_collapse_in_users_is_kept_unpublished_until_the_setting_accepts_it(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    good = build_tables(spark, settings_for(tmp_path))
    write_log(tmp_path / "log.parquet", rows_of(random_sequences(users=12)))
    with pytest.raises(CheckError, match=r"12 users, down from 60.*checks\.min_user_share"):
        build_tables(spark, settings_for(tmp_path))
    assert published(tmp_path, "items") == good.record.run_id
    assert (
        "failed a check"
        in CliRunner().invoke(main, ["runs", *(f"--set={value}" for value in overrides_for(tmp_path))]).output
    )

    lenient = {f"checks__min_{what}_share": 0.1 for what in ("user", "event", "item")}
    accepted = build_tables(spark, settings_for(tmp_path, **lenient))
    assert accepted.record.failed_checks, "the kept run was made again"
    assert published(tmp_path, "items") == accepted.record.run_id


def test_a_stale_log_fails_even_though_its_run_is_finished(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    build_tables(spark, settings_for(tmp_path, checks__max_age_hours=10**6))
    with pytest.raises(CheckError, match=r"checks\.max_age_hours"):
        build_tables(spark, settings_for(tmp_path, checks__max_age_hours=24))


def test_trials_promotion_rollback_and_a_jump_in_popular_lists(spark, tmp_path):
    shop = write_shop(tmp_path)
    nightly = refresh(spark, settings_for(tmp_path, **shop))
    trial = recommend(spark, settings_for(tmp_path, **shop, recommend__weight=5, output__publish=False))
    pq.write_table(pa.table({"user_id": [1]}), tmp_path / "users.parquet")
    partial = recommend(spark, settings_for(tmp_path, **shop, recommend__users=tmp_path / "users.parquet"))
    assert published(tmp_path) == nightly.record.run_id
    with pytest.raises(InputError, match="some users only"):
        publish(spark, settings_for(tmp_path), partial.record.run_id)
    with pytest.raises(InputError, match="no finished run"):
        publish(spark, settings_for(tmp_path), "never")

    for run in (trial, nightly):
        publish(spark, settings_for(tmp_path), run.record.run_id)
        assert (published(tmp_path), published(tmp_path, "items")) == (run.record.run_id, nightly.record.run_id)
        shown = CliRunner().invoke(main, ["show", "3", *(f"--set={value}" for value in overrides_for(tmp_path))]).output
        assert [int(line.split()[1]) for line in shown.splitlines()[2:]] == lists_of(run)[3]
        assert "the backbone's first item" in shown

    write_log(tmp_path / "log.parquet", rows_of(random_sequences() | {user: [999] for user in range(100, 120)}))
    with pytest.raises(CheckError, match=r"25.0% of its users .*checks\.max_popular_rise"):
        recommend(spark, settings_for(tmp_path, **shop))


def test_pruning_spares_what_is_in_use_and_what_is_not_ours(spark, tmp_path):
    shop = write_shop(tmp_path)

    def build(name):
        build_tables(spark, settings_for(tmp_path, output__run_id=name, output__keep_runs=1))

    build("read")
    recommend(spark, settings_for(tmp_path, **shop, output__run_id="lists"))
    build("annotated")
    for foreign in ("annotated/items/notes.txt", "foreign/part-00000.parquet"):
        (tmp_path / "out/runs" / foreign).parent.mkdir(exist_ok=True)
        (tmp_path / "out/runs" / foreign).write_text("mine")
    build("earlier")
    build("newest")
    runs = tmp_path / "out/runs"
    assert {run.name for run in runs.iterdir()} == {"read", "lists", "annotated", "foreign", "earlier", "newest"}
    assert [file.name for file in (runs / "annotated").rglob("*.*")] == ["notes.txt"]
    with pytest.raises(InputError, match="not a run's"):
        build("foreign")


def test_retrying_an_older_run_does_not_displace_a_later_one(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    for name in ("monday", "tuesday", "monday"):
        build_tables(spark, settings_for(tmp_path, output__run_id=name))
    assert published(tmp_path, "items") == "tuesday"


def test_a_run_that_lost_a_file_is_not_published(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    build_tables(spark, settings_for(tmp_path, output__run_id="night", output__publish=False))
    next(tmp_path.glob("out/runs/night/items/*")).unlink()
    with pytest.raises(InputError, match="missing or cut short"):
        publish(spark, settings_for(tmp_path), "night")


def test_two_runs_at_once_are_both_whole(spark, tmp_path, monkeypatch):
    """While the first is in the middle of its work, its copy leaves, and a later night publishes and prunes."""
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    slow, fast = (settings_for(tmp_path, tables__top_n=top_n, output__keep_runs=1) for top_n in (1, 2))
    count_corpus, runs = tables_job.count_corpus, {}

    def overtaken(job, *others):
        monkeypatch.undo()
        counts = count_corpus(job, *others)
        with pytest.raises(BusyError, match=job.record.run_id):
            build_tables(spark, slow)
        runs[2] = build_tables(spark, fast)
        return counts

    monkeypatch.setattr(tables_job, "count_corpus", overtaken)
    runs[1] = build_tables(spark, slow)
    for top_n, run in runs.items():
        assert max(map(len, pq.read_table(run.folder.path + "/user_cooccurrence")["counts"].to_pylist())) == top_n
    assert published(tmp_path, "items") == published(tmp_path, "user_cooccurrence") == runs[2].record.run_id


def test_the_record_holds_no_secret(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    secrets = {"spark__hadoop__fs__s3a__secret__key": "hunter2", "spark__driver__extraJavaOptions": "-Dp=hunter2"}
    run = build_tables(spark, settings_for(tmp_path, **secrets, interactions__options__password="hunter2"))
    assert b"hunter2" not in (run.folder / "run.json").read().to_pybytes()
