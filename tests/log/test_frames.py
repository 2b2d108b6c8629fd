import numpy as np
import pandas as pd
import pytest

from cape_spark import InputError, build_tables, load_settings, refresh
from cape_spark.log.events import Events, shard_events
from cape_spark.log.formats.frames import register_frames
from cape_spark.log.formats.reading import read_log
from cape_spark.log.pins import pin_log
from cape_spark.spark.job_settings import job_settings
from cape_spark.storage.paths import open_path
from tests.jobs import lists_of, random_sequences, rows_of
from tests.log.logs import CLOCK, by_user

TIMES = pd.to_datetime(["2023-10-29 02:30:00.000000002", "2023-10-29 02:30:00.000000001", "2023-03-26 02:30:00.0"])


def events_of(spark, folder, log, **options):
    settings = load_settings({"interactions": {"path": log, **options}})
    with job_settings(spark, settings) as session:
        log = register_frames(session, settings)[0].interactions
        rows = read_log(session, pin_log(session, log), log, CLOCK)
        return Events(open_path(folder), shard_events(rows, log, open_path(folder), None))


@pytest.mark.parametrize(
    "times", [TIMES, TIMES.tz_localize("Asia/Tokyo"), TIMES.as_unit("s")], ids=["ns", "zoned", "seconds"]
)
def test_pandas_reads_as_its_parquet_file_does(spark, tmp_path, times):
    """Paris had the first two times twice, and skipped the third."""
    log = pd.DataFrame({"user_id": [1.0, 1.0, 2.0], "item_id": pd.Categorical(["a", "007", "a"]), "timestamp": times})
    log = pd.concat([log, log[:1].assign(user_id=np.nan)]).set_index("user_id")
    log.to_parquet(tmp_path / "log.parquet")
    given, saved = (
        events_of(spark, tmp_path / name, source, time_zone="Europe/Paris", max_bad_share=0.3)
        for name, source in {"given": log, "saved": tmp_path / "log.parquet"}.items()
    )
    assert (given.counts.events, given.counts.bad_rows) == (3, 1)
    assert given.counts == saved.counts
    assert (by_user(given), by_user(given, "times")) == (by_user(saved), by_user(saved, "times"))


def test_mixed_ids_are_text_and_rows_with_no_times_keep_their_order(spark, tmp_path):
    log = pd.DataFrame({"user_id": np.uint32([4, 4, 4]), "item_id": [71053, "85123A", 7.0], 0: [1j, 2j, None]})
    assert by_user(events_of(spark, tmp_path, log, time="")) == {4: ["71053", "85123A", "7"]}


def test_frames_give_the_lists_of_files_and_never_an_old_result(spark, tmp_path):
    def run(job, log, stock=None, **output):
        lists = {"ranker": "blend", "exclude_seen": True, "eligible": stock}
        folders = {"output": {"path": tmp_path / "out", "publish": False, **output}, "cache": {"path": tmp_path}}
        return job(spark, load_settings({"interactions": {"path": log}, "recommend": lists}, folders))

    def session():
        persisted = set(spark.sparkContext._jsc.getPersistentRDDs())
        return spark.conf.getAll, spark.sql("SHOW VIEWS").collect(), persisted, log.storageLevel.useMemory

    stock = pd.DataFrame({"item_id": np.arange(5.0, 40)})
    stock.to_parquet(tmp_path / "stock.parquet")
    pd.DataFrame(rows_of(random_sequences()), columns=["user_id", "item_id", "timestamp"]).to_parquet(tmp_path / "a.pq")
    expected = lists_of(run(refresh, tmp_path / "a.pq", tmp_path / "stock.parquet"))
    log = spark.read.parquet(f"{tmp_path}/a.pq").where("user_id >= 0").cache()
    assert log.count()
    before = session()

    assert lists_of(run(refresh, log, stock, run_id="named")) == expected
    with pytest.raises(InputError, match="other settings, weights or DataFrames"):
        run(refresh, log.where("user_id > 0"), stock, run_id="named")
    assert [run(build_tables, log.where(f"user_id < {users}")).record.counts["users"] for users in (5, 4)] == [5, 4]
    assert session() == before
    log.unpersist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda spark: spark.readStream.format("rate").load(), "streaming"),
        (lambda _: pd.DataFrame({"user_id": []}), "is empty"),
        (lambda _: pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column 'a'"),
        (lambda _: type("DataFrame", (), {"__module__": "polars"})(), "this is of polars"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused_by_its_setting(spark, tmp_path, make, message):
    with pytest.raises(InputError, match=f"^interactions.path.*{message}"):
        events_of(spark, tmp_path, make(spark))


def test_a_pandas_frame_that_would_exhaust_the_driver_is_refused(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("cape_spark.log.formats.frames._COPIES_IN_DRIVER", 2**20)
    with pytest.raises(InputError, match=r"^interactions.path: the DataFrame takes 8 MiB.*spark.driver.memory"):
        events_of(spark, tmp_path, pd.DataFrame({"user_id": np.arange(2**20)}))


def test_only_the_log_and_the_tables_beside_it_take_frames():
    with pytest.raises(InputError, match=r"output.path cannot be a DataFrame. These can: interactions.path"):
        load_settings({"interactions": {"path": "log"}, "output": {"path": pd.DataFrame()}})
