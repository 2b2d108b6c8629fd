import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark.errors import InputError
from cape_spark.storage.paths import open_path
from cape_spark.training import given_embeddings as embeddings


def read(folder, ids, vectors, most_items=10):
    pq.write_table(pa.table({"item_id": ids, "embedding": vectors}), folder / "embeddings.parquet")
    return embeddings.read_embeddings(open_path(folder / "embeddings.parquet"), pa.array([7, 3, 5]), most_items, 0.5)


@pytest.mark.parametrize("encode", [pa.array, lambda ids: pa.array(ids).dictionary_encode()])
def test_vectors_follow_the_logs_indexes_and_new_items_come_last_by_id(tmp_path, encode):
    found = read(tmp_path, encode(["10", "3", "007", "7", "9"]), [[1, 1], [2, 2], [3, 3], [4, 4], [5, 5]])
    assert found.item_ids == [7, 3, 5, "9", "10", "007"]
    assert found.vectors[:, 0].tolist() == [4, 2, 0, 5, 1, 3]
    assert found.missing == 1


@pytest.mark.parametrize(
    ("ids", "vectors", "message"),
    [
        ([1, 7], [[1.0], [1.0]], "only 1 of the log's 3 items"),
        ([3, 7, 7], [[1.0]] * 3, "an item twice"),
        ([3, 7, None], [[1.0]] * 3, "no item_id"),
        ([3, 7], [[1.0], [1.0, 2.0]], "equally long"),
        ([3, 7], [[1.0], None], "equally long"),
        ([3, 7], [[1.0], [None]], "finite numbers"),
        ([3, 7], [[1.0], [float("nan")]], "finite numbers"),
        ([3, 7], ["1", "2"], "list of finite numbers"),
        (list(range(11)), [[1.0]] * 11, "11 items, and the limit is 10"),
        ([3, 7], [[1.0] * 40] * 2, "40 dimensions, and for 3 items the limit is 33"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, monkeypatch, ids, vectors, message):
    monkeypatch.setattr(embeddings, "MAX_VALUES", 100)
    with pytest.raises(InputError, match=message):
        read(tmp_path, ids, vectors)
