import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from cape_spark import refresh
from cape_spark.runs.output import Output
from cape_spark.storage.paths import open_path
from tests.jobs import free_port, lists_of, overrides_for, run_command, settings_for, write_shop

SECRET = "not-for-the-logs"


@pytest.fixture
def hadoop():
    """The settings for an S3 server on loopback that has the bucket `shop`."""
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{port}"
    fs.S3FileSystem(
        access_key="test", secret_key=SECRET, region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
    ).create_dir("shop")
    options = {
        "endpoint": endpoint,
        "endpoint.region": "us-east-1",
        "access.key": "test",
        "secret.key": SECRET,
        "path.style.access": "true",
    }
    yield {f"fs.s3a.{key}": value for key, value in options.items()}
    server.stop()


def test_log_checkpoint_and_output_all_on_s3(spark, tmp_path, hadoop):
    shop, bucket = write_shop(tmp_path), open_path("s3a://shop", hadoop)
    for file in (tmp_path / "log.parquet", *(tmp_path / "model").iterdir()):
        with (bucket / str(file.relative_to(tmp_path))).writing() as stream:
            stream.write(file.read_bytes())
    remote = {
        "interactions__path": bucket / "log.parquet",
        "backbone__path": bucket / "model",
        "backbone__semantic_ids": bucket / "model/index.json",
        "output__path": bucket / "out",
        "output__format": "delta",
        "tables__events_per_task": 200,
        "spark__jars__packages": "org.apache.hadoop:hadoop-aws:3.5.0",
        "spark__databricks__delta__snapshotPartitions": 1,
    }
    overrides = overrides_for(tmp_path, **shop | remote) + [
        f"spark.hadoop.{key}={value}" for key, value in hadoop.items()
    ]
    status, output = run_command("cape", "refresh", overrides=overrides)
    assert status == 0, output

    run = Output(bucket / "out").published_run("recommendations")
    assert lists_of(run) == lists_of(refresh(spark, settings_for(tmp_path, **shop)))
    assert (bucket / "out/delta/recommendations/_delta_log").is_folder()
    assert not run.work.exists()
    assert SECRET not in output + (run.folder / "run.json").read().to_pybytes().decode()
    assert run.record.run_id in run_command("cape", "runs", overrides=overrides)[1]
