import tomllib

from cape_spark.runs.backbones import write_config
from cape_spark.storage.paths import StorePath
from cape_spark.storage.stores.store import Store


class Elsewhere(Store):
    pass


def test_away_from_the_local_disk_the_config_names_whole_uris_so_that_it_can_be_copied(tmp_path):
    output = StorePath("s3a://bucket/out", Elsewhere(), str(tmp_path / "out"))
    write_config(output, output / "runs" / "one", {"trained_on": "all"})
    backbone = tomllib.loads((tmp_path / "out" / "backbone.toml").read_text())["backbone"]
    assert backbone["path"] == "s3a://bucket/out/runs/one/backbone"
    assert backbone["semantic_ids"] == "s3a://bucket/out/runs/one/index.json"
