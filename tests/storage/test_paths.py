import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.spark.session import path_for
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import open_path
from tests.storage.emulators import DeletingBeforeMoving, given_to


@pytest.mark.parametrize("location", ["/data/out/", "file:/data/out", "file:///data/out", "FILE://localhost/data/out"])
def test_each_spelling_of_a_local_path(location):
    assert open_path(location).is_local
    assert open_path(location).path == "/data/out"


@pytest.mark.parametrize(
    "location",
    [
        "s3a:/shop/out",
        "s3n://shop/out",
        "gs:///out",
        "abfss://shop/out",
        "wasbs://shop@account.blob.core.windows.net/out",
        "file://host/out",
        "postgresql+psycopg://app:secret@host/db",
        "jdbc:postgresql://host/db?password=secret",
    ],
)
def test_an_unknown_scheme_is_never_a_local_folder(location):
    with pytest.raises(InputError, match="Use a local or mounted path") as refusal:
        open_path(location)
    assert "secret" not in str(refusal.value)


def test_dbfs_is_pointed_to_volumes():
    with pytest.raises(InputError, match="/Volumes/"):
        open_path("dbfs:/cape")


def test_hdfs_with_no_name_node_is_the_clusters_own():
    for location in ("hdfs:/cape", "hdfs:///cape"):
        folder = open_path(location)
        assert (folder.is_local, folder.spark_uri, folder.path) == (False, "hdfs:///cape", "/cape")


@pytest.mark.parametrize(
    ("location", "key"),
    [
        ("gs://shop/out", "fs.gs.encryption.key"),
        ("abfss://shop@a.dfs.core.windows.net/out", "fs.azure.encryption.encoded.client-provided-key"),
    ],
)
def test_a_key_that_python_cannot_use_is_refused(location, key):
    with pytest.raises(InputError, match=key):
        open_path(location, {key: "made-up"})


def test_on_hdfs_the_driver_replaces_a_file_without_deleting_it_first(spark, emulator, monkeypatch):
    store = emulator("hdfs")
    monkeypatch.setattr(DeletingBeforeMoving, "move", None)
    with given_to(spark, store.hadoop):
        file = path_for(spark, f"{store.uri}/a [1]%20/latest.json")
        for content in (1, 2):
            file.write_json(content)
            assert file.read_json() == content


def test_spark_reads_and_writes_the_folder_that_is_named_even_if_that_looks_like_a_glob(spark, tmp_path):
    write_part(open_path(tmp_path / "out1a"), 0, pa.table({"id": [0]}))
    folder = open_path(tmp_path / "out[1]{a} *?%41")
    write_part(folder, 0, pa.table({"id": [1]}))
    rows = spark.read.parquet(folder.spark_pattern)
    assert [row.id for row in rows.collect()] == [1]
    rows.write.format("delta").save((folder / "delta").spark_uri)
    assert (folder / "delta/_delta_log").is_folder()
    assert [row.id for row in spark.read.format("delta").load((folder / "delta").spark_uri).collect()] == [1]
