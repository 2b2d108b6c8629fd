import pytest

from cape_spark import build_tables, publish, refresh
from cape_spark.runs.record import Run
from tests.jobs import lists_of, random_sequences, rows_of, settings_for, write_shop

COLUMNS = "user_id long, item_id long, timestamp long"


def test_the_stable_tables_hold_one_run_and_every_runs_diagnostics(spark, tmp_path):
    shop = write_shop(tmp_path) | {"output__format": "delta"}
    runs = [refresh(spark, settings_for(tmp_path, **shop, recommend__weight=weight)) for weight in (0, 5)]
    publish(spark, settings_for(tmp_path, **shop), runs[0].record.run_id)

    def table(name):
        return spark.read.format("delta").load(f"{tmp_path}/out/delta/{name}")

    rows = table("recommendations").orderBy("user_id", "rank").collect()
    assert {row.run_id for row in rows} == {runs[0].record.run_id}
    assert [row.item_id for row in rows] == [item for items in lists_of(runs[0]).values() for item in items]
    assert len(list(tmp_path.glob("out/delta/recommendations/_delta_log/*.json"))) == 3
    lists = table("diagnostics").where("metric = 'lists'").collect()
    assert sorted(row.run_id for row in lists) == sorted(run.record.run_id for run in runs)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_delta_log_is_pinned_to_one_version(spark, tmp_path, monkeypatch, by_name):
    def commit(users):
        writer = (
            spark.createDataFrame(rows_of(random_sequences(users=users)), COLUMNS)
            .write.format("delta")
            .mode("overwrite")
        )
        writer.saveAsTable("events") if by_name else writer.save(str(tmp_path / "log"))

    log = (
        {"interactions__path": "events", "interactions__format": "table"}
        if by_name
        else {"interactions__path": tmp_path / "log"}
    )
    commit(10)
    with monkeypatch.context() as patch:
        patch.delattr(Run, "step")
        with pytest.raises(AttributeError):
            build_tables(spark, settings_for(tmp_path, **log, output__run_id="night"))
    commit(20)
    retried, fresh = (
        build_tables(spark, settings_for(tmp_path, **log, output__run_id=name)).record for name in ("night", "next")
    )
    assert (retried.inputs["log"]["version"], retried.counts["users"]) == (0, 10)
    assert (fresh.inputs["log"]["version"], fresh.counts["users"]) == (1, 20)


def test_a_view_is_read_afresh_by_each_run(spark, tmp_path):
    settings = settings_for(tmp_path, interactions__path="recent", interactions__format="table")
    for users in (10, 20):
        spark.createDataFrame(rows_of(random_sequences(users=users)), COLUMNS).createOrReplaceTempView("recent")
        assert build_tables(spark, settings).record.counts["users"] == users
