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
