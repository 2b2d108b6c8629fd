"""Each Spark in .tools gives what the installed one gives. `make test` puts 3.5 there, and `make test-spark` others."""

import pickle
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import cape_spark
from cape_spark import InputError
from cape_spark.spark.session import start_spark
from tests.jobs import ROOT, environment, settings_for, write_shop
from tests.spark.night import night
from tests.tools import TOOLS, require

VERSIONS = sorted({"3.5", *(file.parent.name.removeprefix("spark-") for file in TOOLS.glob("spark-*/.installed"))})


@pytest.fixture(scope="module")
def here(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    shop = write_shop(folder)
    log = pq.read_table(folder / "log.parquet").to_pandas()
    log.assign(timestamp=log.timestamp.astype("datetime64[s]")).to_csv(folder / "log.csv", index=False)
    return folder, shop, night(spark, folder, shop, "here")


@pytest.mark.parametrize("version", VERSIONS)
def test_another_spark_gives_the_same_tables_and_lists(request, version):
    home = TOOLS / f"spark-{version}"
    require((home / ".installed").exists(), f"Spark {version}")
    folder, shop, expected = request.getfixturevalue("here")
    variables = environment() | {"PYTHONPATH": f"{home}:{ROOT}", "SPARK_HOME": str(home / "pyspark")}
    line = [sys.executable, "-m", "tests.spark.night", folder]
    subprocess.run(line, input=pickle.dumps(shop), env=variables, cwd=ROOT, check=True, timeout=900)
    ran_on, found = pickle.loads((folder / "results").read_bytes())
    assert ran_on.startswith(version)
    assert found == expected
    assert found["delta"] == found["recommendations"] != []
    assert found["partitions"] == {number: number % 7 for number in range(-1, 7)}
    assert found["casts"] == [7, None, None, None, None]


class ConnectSession:
    """Any use of it fails, so the refusal must come first."""

    __module__ = "pyspark.sql.connect.session"


@pytest.mark.parametrize("name", [name for name in cape_spark.__all__ if name.islower() and name != "load_settings"])
def test_spark_connect_is_refused_before_any_work(tmp_path, name):
    settings = settings_for(
        tmp_path, backbone__path=tmp_path, backbone__semantic_ids=tmp_path, recommend__exclude_seen=True
    )
    arguments = {"neighbors": [tmp_path], "publish": [settings, "run"]}.get(name, [settings])
    with pytest.raises(InputError, match="not Spark Connect"):
        getattr(cape_spark, name)(ConnectSession(), *arguments)
    assert not list(tmp_path.iterdir())


def test_the_command_refuses_spark_connect_without_connecting(tmp_path, monkeypatch):
    monkeypatch.setattr("cape_spark.spark.session.SparkContext", None)
    with pytest.raises(InputError, match="not Spark Connect"):
        start_spark(settings_for(tmp_path, spark__remote="local"))
