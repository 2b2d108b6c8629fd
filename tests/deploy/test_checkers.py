"""The files in deploy/, before the tools that will read them."""

import json
import os
import re
import subprocess
import tomllib

from packaging.requirements import Requirement

from cape_spark.spark.versions import COMPANIONS
from tests.jobs import ROOT
from tests.tools import TOOLS, program, require


def test_the_scripts_pass_shellcheck():
    done = subprocess.run([program("shellcheck"), *ROOT.glob("deploy/*.sh"), ROOT / ".ci/run"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_airflow_renders_applications_that_the_operator_knows_whether_scheduled_or_triggered(tmp_path):
    require((TOOLS / "airflow/.installed").exists(), "Airflow")
    line = [TOOLS / "airflow/bin/python", ROOT / "tests/deploy/render.py", ROOT / "deploy/airflow/cape_nightly.py"]
    output = subprocess.check_output(line, env={"PATH": os.environ["PATH"], "AIRFLOW_HOME": str(tmp_path)}, text=True)
    found = json.loads(output.splitlines()[-1])
    assert all(task["known"] == task["rendered"] for task in found.values())
    assert found["scheduled build-tables"]["then"] == ["recommend"]
    assert {name: task["rendered"]["spec"]["arguments"][-1] for name, task in found.items()} == {
        "scheduled build-tables": "output.run_id=2027-01-02-tables",
        "scheduled recommend": "output.run_id=2027-01-02-lists",
        "manual build-tables": "output.run_id=2027-01-02-150405-tables",
        "manual recommend": "output.run_id=2027-01-02-150405-lists",
    }


def test_the_image_pins_every_dependency_within_its_bounds_and_leaves_its_own_spark_in_place():
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "deploy/requirements.txt").read_text(), re.MULTILINE))
    for needed in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins.get(needed.name, "0") in needed.specifier, "run `make pin-image`"
    assert "pyspark" not in pins
    assert "nvidia-cublas-cu12" in pins


def test_the_image_copies_what_its_context_holds_and_takes_the_jars_of_its_spark():
    text = (ROOT / "deploy/Dockerfile").read_text()
    context = re.findall(r"^!(.*)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"^COPY (\S+)", text, re.MULTILINE)) == sorted(context)
    assert all((ROOT / name).exists() for name in context)
    assert ",".join(COMPANIONS[tuple(map(int, re.search(r"=spark:(\d+)\.(\d+)", text).groups()))]) in text


def test_the_manual_gives_each_sparks_jars():
    page = (ROOT / "docs/deploying.md").read_text()
    for (major, minor), (delta, s3) in COMPANIONS.items():
        assert f"| {major}.{minor} | `{delta}` | `{s3}` |" in page
