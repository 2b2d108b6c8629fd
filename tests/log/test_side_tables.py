import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.catalog.semantic_ids import read_ids, read_semantic_ids
from cape_spark.log.formats.side_tables import fingerprint_rows, pin_side_table, read_side_table
from cape_spark.spark.job_settings import job_settings
from cape_spark.storage.paths import open_path
from tests.jobs import settings_for
from tests.log.logs import write_files

ITEMS = pa.table({"segment": ["NA", "EU", "EU"], "item_id": [7.0, 8.0, None]})


@pytest.fixture
def read(spark, tmp_path):
    def read(location, content=None, required=()):
        if content is not None:
            location = str(write_files(tmp_path, {location: content}) / location)
        pin = pin_side_table(session, location, "recommend.eligible")
        return read_side_table(session, pin, "recommend.eligible", ["item_id"], required)

    spark.sql("CREATE OR REPLACE TEMP VIEW stock AS SELECT * FROM VALUES ('EU', 8L), ('NA', 7L) AS t(segment, item_id)")
    with job_settings(spark, settings_for(tmp_path)) as session:
        yield read


def test_every_format_gives_the_same_rows(read):
    text = read("items.csv", "Item ID;segment\r\n7.0;NA\r\n8;EU\r\nNULL;EU\r\n")
    assert (text.columns, list(map(tuple, text.collect()))) == (["item_id", "segment"], [("7", "NA"), ("8", "EU")])
    lines = '{"item_id": 7, "segment": "NA"}\n{"item_id": 8.0, "segment": "EU"}'
    typed = [read("items", ITEMS), read("items.jsonl", lines), read("table://stock")]
    assert sorted(map(tuple, typed[0].collect())) == [(7, "NA"), (8, "EU")]
    assert len(set(map(fingerprint_rows, typed))) == 1
    assert fingerprint_rows(typed[0]) != fingerprint_rows(typed[0].limit(1))


@pytest.mark.parametrize(
    ("location", "content", "message"),
    [
        ("items.csv", "item_id\n1\n", "no column 'segment'"),
        ("items.csv", "item_id,segment\n1,a,b\n", "fewer fields"),
        ("items.csv", "item_id,segment\n4.00638E+12,a\n", "lost their last digits"),
        ("table://nowhere", None, "no table nowhere"),
    ],
)
def test_a_refusal_names_the_tables_own_setting(read, location, content, message):
    with pytest.raises(InputError, match=f"^recommend.eligible: .*{message}") as error:
        read(location, content, ["segment"])
    assert "interactions" not in str(error.value)


def test_ids_that_are_read_without_spark_may_be_whole_floats(tmp_path):
    write_files(tmp_path, {"items.parquet": ITEMS})
    assert read_ids(open_path(tmp_path / "items.parquet"), "item_id").to_pylist() == [7, 8]


def test_a_tensor_of_codes_is_refused_with_the_way_to_convert_it(tmp_path):
    with pytest.raises(InputError, match=r"JSON or Parquet.*Save a tensor"):
        read_semantic_ids(open_path(tmp_path / "codes.pt"))
