from datetime import UTC, datetime

import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.runs.copies import Copier
from cape_spark.runs.record import Record, Run
from cape_spark.spark.job_settings import job_settings
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import open_path
from tests.jobs import settings_for
from tests.log.logs import write_files

STOCK = pa.table({"SEGMENT": ["NA", "01", "01"], "itemId": [7.0, 8.0, None], "Price": ["1", None, "3"]})
ROWS = [("7", "NA", "1"), ("8", "01", None)]


class Night:
    """The attempts at one run, as far as they copy `recommend.eligible`."""

    def __init__(self, spark, folder, location):
        location = location if "://" in location else folder / location
        self.spark, self.settings = spark, settings_for(folder, recommend__eligible=location)
        names = dict.fromkeys(("run_id", "job", "token", "definition"), "night")
        self.run = Run(open_path(folder / "night"), Record(**names, started=datetime.now(UTC), settings={}, inputs={}))

    def attempt(self, meanwhile=lambda: None):
        with job_settings(self.spark, self.settings) as session, Copier(session, self.settings) as copier:
            self.run.record.inputs = self.run.record.inputs or copier.fingerprints()
            meanwhile()
            rows = read_table(copier.copy(self.run)["eligible"]).to_pylist()
        return sorted((str(row.pop("item_id")), row.pop("segment", None), *row.values()) for row in rows)


@pytest.mark.parametrize(
    ("location", "files"),
    [
        ("stock.csv", {"stock.csv": "Item ID;Segment;Price\r\n7.0;NA;1\r\n8;01;\r\nNULL;01;3\r\n"}),
        ("*.json", {"a.json": '{"item_id": 7, "Segment": "NA", "Price": "1"}\n{"item_id": 8.0, "Segment": "01"}'}),
        ("table://stock", {}),
    ],
)
def test_every_format_gives_the_same_rows(spark, tmp_path, location, files):
    spark.createDataFrame(STOCK).createOrReplaceTempView("stock")
    assert Night(spark, write_files(tmp_path, files), location).attempt() == ROWS
    spark.catalog.dropTempView("stock")


@pytest.mark.parametrize(
    "files",
    [
        {"stock": STOCK},
        {
            "stock/_SUCCESS": "",
            "stock/Segment=01/part-0.parquet": pa.table({"item_id": ["8.0"]}),
            "stock/Segment=NA/part-0.parquet": pa.table({"item_id": ["7"], "Price": ["1"]}),
        },
    ],
)
def test_parquet_needs_no_reader_of_sparks(spark, tmp_path, monkeypatch, files):
    monkeypatch.setattr("cape_spark.runs.copies.pin_side_table", None)
    assert Night(spark, write_files(tmp_path, files), "stock").attempt() == ROWS


def test_a_tables_folder_is_not_taken_for_loose_parquet(spark, tmp_path):
    write_files(tmp_path, {"stock/part-0.parquet": STOCK, "stock/.hoodie/commit": "1"})
    with pytest.raises(InputError, match=r"^recommend.eligible: .*old versions of rows"):
        Night(spark, tmp_path, "stock").attempt()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("stock.parquet", pa.table({"item_id": [7]}), pa.table({"item_id": [8]})),
        ("stock.csv", "item_id\n7\n", "item_id\n80\n"),
    ],
)
def test_a_retry_never_takes_a_later_version(spark, tmp_path, name, old, new):
    night = Night(spark, write_files(tmp_path, {name: old}), name)
    assert night.attempt() == [("7", None)]
    write_files(tmp_path, {name: new})
    assert night.attempt() == [("7", None)]
    (night.run.work / "inputs").delete()
    with pytest.raises(InputError, match=r"^recommend.eligible: .*changed after this run began"):
        night.attempt()


def test_parquet_that_changes_before_it_is_copied_stops_the_run(spark, tmp_path):
    night = Night(spark, write_files(tmp_path, {"stock": STOCK}), "stock")
    with pytest.raises(InputError, match=r"^recommend.eligible: "):
        night.attempt(lambda: write_files(tmp_path, {"stock": STOCK[:1]}))


def test_a_view_that_differs_each_time_is_read_once(spark, tmp_path):
    spark.sql("CREATE TEMP VIEW stamped AS SELECT 7 AS item_id, current_timestamp() AS loaded")
    assert [row[0] for row in Night(spark, tmp_path, "table://stamped").attempt()] == ["7"]
    spark.catalog.dropTempView("stamped")


@pytest.mark.parametrize(
    ("location", "content", "message"),
    [
        ("stock.csv", "sku,segment\n1,a\n", "no column 'item_id'"),
        ("stock.csv", "item_id,segment\n1,a,b\n", "fewer fields"),
        ("stock.csv", "item_id,segment\n4.00638E+12,a\n", "lost their last digits"),
        ("stock.parquet", pa.table({"sku": [1]}), "no column 'item_id'. It has: sku"),
        ("stock.parquet", pa.table({"item_id": [1.5]}), "whole numbers or text"),
        ("stock.parquet", STOCK[:0], "has no row"),
        ("stock.parquet", None, "there is nothing at"),
        ("table://nowhere", None, "no table nowhere"),
    ],
)
def test_a_refusal_names_the_tables_own_setting(spark, tmp_path, location, content, message):
    write_files(tmp_path, {} if content is None else {location: content})
    with pytest.raises(InputError, match=f"^recommend.eligible: .*{message}") as error:
        Night(spark, tmp_path, location).attempt()
    assert "interactions" not in str(error.value)
