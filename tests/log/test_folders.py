"""Folders whose files disagree, and the folders of tables."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.log.pins import pin_log
from tests.jobs import settings_for
from tests.log.logs import CLEAN, SEQUENCES, by_user, write_files

ROW = pa.table({"user_id": [1], "item_id": [2], "timestamp": [3]})


def test_csv_files_are_matched_by_column_name(load):
    files = {
        "a.csv": "Monday\n" + CLEAN,
        "b.csv": "Tuesday\n" + CLEAN,
        "c.csv": "Item ID;kind;timestamp;User ID\n8;buy;40;cy\n9;view;50;cy\n",
    }
    assert by_user(load(files, filter="kind IS NULL OR kind = 'buy'")) == SEQUENCES | {"cy": ["8"]}
    with pytest.raises(InputError, match=r"users\.csv has no column 'item_id'"):
        load(files | {"users.csv": "user_id,age\nann,30\n"})


def test_parquet_files_are_widened(load):
    def day(number, id_type, time_type, **others):
        moment = pa.array([datetime(2024, 3, number, 9)], time_type)
        return pa.table({"user_id": pa.array([1], id_type), "item_id": [number], "timestamp": moment, **others})

    files = {
        "1.parquet": day(1, pa.int32(), pa.timestamp("ns"), note=[1]),
        "2.parquet": day(2, pa.int64(), pa.timestamp("us"), note=["unused"], kind=["buy"]),
        "3.parquet": day(3, pa.float64(), pa.timestamp("ms", "UTC"), kind=["view"]),
    }
    events = load(files, time_zone="Asia/Tokyo", filter="kind IS NULL OR kind = 'buy'", seen_filter="true")
    expected = [datetime(2024, 3, number, hour, tzinfo=UTC).timestamp() for number, hour in ((1, 0), (2, 0), (3, 9))]
    assert (by_user(events), by_user(events, "times", "seen")) == ({1: [1, 2]}, {1: expected})


def test_a_difference_that_cannot_be_widened_names_two_files(load):
    with pytest.raises(InputError, match=r"item_id holds bigint in a\.parquet and string in b\.parquet"):
        load({"a.parquet": ROW, "b.parquet": ROW.set_column(1, "item_id", [["x"]])})


def test_a_damaged_file_among_many_is_named(load):
    with pytest.raises(InputError, match=r"Cannot read the log.*/b\.parquet"):
        load({"a.parquet": ROW, "b.parquet": CLEAN, "c.parquet": ROW})


@pytest.mark.parametrize("names", [("train/Toys.csv", "train/Pets.csv"), ("Toys/train.csv", "Pets/test.csv")])
def test_two_of_minionerecs_data_sets_are_not_merged(load, names):
    with pytest.raises(InputError, match=r"Pets.* and .*Toys.* two data sets"):
        load(dict.fromkeys(names, "user_id,history_item_id,item_id\na,[1],2\n"), format="minionerec")


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_delta_log/0.json", "Delta"),
        ("_spark_metadata/0", "streaming sink"),
    ],
)
def test_a_tables_files_are_never_read_loose(spark, tmp_path, mark, message):
    data = "t/data" if message == "Iceberg" else "t"
    write_files(tmp_path, {f"t/{mark}": "x", f"{data}/day=1/a.parquet": ROW})
    paths = ["", f"{data}/day=1", f"{data}/*/*.parquet", *["t"] * (message in ("Hudi", "Iceberg"))]
    for path in paths:
        with pytest.raises(InputError, match=f"/t is an? {message}"):
            pin_log(spark, settings_for(tmp_path, interactions__path=tmp_path / path).interactions)


def test_a_streaming_sink_gives_only_its_committed_files(load, spark, tmp_path):
    source, sink = write_files(tmp_path / "source", {"a.parquet": ROW}), tmp_path / "sink"
    stream = spark.readStream.schema("user_id long, item_id long, timestamp long").parquet(str(source))
    writer = stream.writeStream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "state"))
    writer.start(str(sink)).awaitTermination()
    write_files(sink, {"part-cut.parquet": "PAR1", "part-dead.parquet": ROW.set_column(0, "user_id", [[9]])})
    assert by_user(load(sink)) == {1: [2]}
    next(sink.glob("part-0*")).unlink()
    with pytest.raises(InputError, match=r"committed part-0.*missing"):
        load(sink)
