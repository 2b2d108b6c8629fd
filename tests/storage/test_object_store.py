"""Whole jobs on each store."""

import pyarrow as pa
import pytest

from cape_spark import publish, refresh
from cape_spark.runs.output import Output
from cape_spark.spark.session import path_for
from cape_spark.spark.versions import COMPANIONS, SPARK
from cape_spark.storage.parquet import write_part
from tests.jobs import (
    lists_of,
    overrides_for,
    run_command,
    settings_for,
    write_shop,
)
from tests.storage.emulators import SECRET, STORES, given_to


def test_log_checkpoint_and_output_all_on_s3(tmp_path, emulator, expected):
    shop, hadoop, bucket = write_shop(tmp_path), emulator("s3").hadoop, emulator("s3").open("")
    with (bucket / "log.parquet").writing() as stream:
        stream.write((tmp_path / "log.parquet").read_bytes())
    remote = upload_model(tmp_path, bucket) | {
        "interactions__path": bucket / "log.parquet",
        "output__path": bucket / "out",
        "output__format": "delta",
        "tables__events_per_task": 200,
        "spark__jars__packages": COMPANIONS[SPARK][1],
        "spark__databricks__delta__snapshotPartitions": 1,
    }
    overrides = overrides_for(tmp_path, **shop | remote) + [
        f"spark.hadoop.{key}={value}" for key, value in hadoop.items()
    ]
    status, output = run_command("cape", "refresh", overrides=overrides)
    assert status == 0, output

    run = Output(bucket / "out").published_run("recommendations")
    assert lists_of(run) == expected
    assert (bucket / "out/delta/recommendations/_delta_log").is_folder()
    assert not run.work.exists()
    assert SECRET not in output + (run.folder / "run.json").read().to_pybytes().decode()
    assert run.record.run_id in run_command("cape", "runs", overrides=overrides)[1]


@pytest.mark.parametrize("name", [name for name in STORES if name != "local"])
def test_refresh_publishes_rolls_back_and_prunes(spark, tmp_path, emulator, expected, name):
    store, shop = emulator(name), write_shop(tmp_path)
    with given_to(spark, store.hadoop):
        root = path_for(spark, f"{store.uri}/nights")
        output, remote = Output(root / "out"), shop | upload_model(tmp_path, root) | {"output__path": root / "out"}
        write_part(root / "stock", 0, pa.table({"Item ID": range(44)}))  # Spark has no connector for these stores
        remote["recommend__eligible"] = root / "stock"

        for run_id in ("first", "second", "third"):
            run = refresh(spark, settings_for(tmp_path, **remote, output__run_id=run_id, output__keep_runs=2))
            assert set(output.published_ids().values()) == {run_id}
        assert [run.record.run_id for run in output.runs()] == ["second", "third"]
        assert not (root / "out/runs/first").exists()

        publish(spark, settings_for(tmp_path, **remote), "second")
        assert set(output.published_ids().values()) == {"second"}
        assert lists_of(output.published_run("recommendations")) == lists_of(run) == expected


@pytest.fixture(scope="module")
def expected(spark, tmp_path_factory):
    """The shop's lists, made on a disk."""
    folder = tmp_path_factory.mktemp("disk")
    return lists_of(refresh(spark, settings_for(folder, **write_shop(folder))))


def upload_model(folder, root):
    for file in (folder / "model").iterdir():
        with (root / "model" / file.name).writing() as stream:
            stream.write(file.read_bytes())
    return {"backbone__path": root / "model", "backbone__semantic_ids": root / "model/index.json"}
