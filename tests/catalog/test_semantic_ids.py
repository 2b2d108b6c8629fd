import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.catalog.semantic_ids import read_ids, read_semantic_ids
from cape_spark.storage.paths import open_path
from tests.log.logs import write_files


def test_ids_that_are_read_without_spark_may_be_whole_floats(tmp_path):
    write_files(tmp_path, {"items.parquet": pa.table({"item_id": [7.0, 8.0, None]})})
    assert read_ids(open_path(tmp_path / "items.parquet"), "item_id").to_pylist() == [7, 8]


def test_a_tensor_of_codes_is_refused_with_the_way_to_convert_it(tmp_path):
    with pytest.raises(InputError, match=r"JSON or Parquet.*Save a tensor"):
        read_semantic_ids(open_path(tmp_path / "codes.pt"))


@pytest.mark.parametrize("ids", [[7, 8, 7], ["a", "b", "a"], [7, 8, None], [None] * 3, ["7", "8", "7.0"]])
def test_an_item_listed_twice_or_with_no_id_is_refused(tmp_path, ids):
    write_files(tmp_path, {"ids.parquet": pa.table({"item_id": ids, "tokens": [["<a_0>"]] * 3})})
    with pytest.raises(InputError, match="lists an item twice, or has a row with no item_id"):
        read_semantic_ids(open_path(tmp_path / "ids.parquet"))
