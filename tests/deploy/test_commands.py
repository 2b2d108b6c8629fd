"""The commands in deploy/ are real ones."""

import os
import subprocess
import tomllib

import pytest
import yaml

from cape_spark.spark.versions import COMPANIONS
from tests.jobs import ROOT
from tests.test_docs import check_command


@pytest.mark.parametrize("job", ["build-tables", "recommend"])
def test_the_kubernetes_applications_run_real_commands_and_only_the_second_holds_gpus(tmp_path, job):
    spec = yaml.safe_load((ROOT / f"deploy/kubernetes/{job}.yaml").read_text().replace("{{ ds }}", "2027-01-02"))[
        "spec"
    ]
    assert (ROOT / spec["mainApplicationFile"].removeprefix("local:///opt/cape/")).exists()
    check_command([job, *spec["arguments"]], tmp_path)
    assert (
        ("gpu" in spec["executor"])
        == ("spark.task.resource.gpu.amount" in spec.get("sparkConf", {}))
        == (job == "recommend")
    )
    cache = tomllib.loads((ROOT / "conf/cluster.toml").read_text())["cache"]["path"]
    assert {"name": "cache", "mountPath": cache} in spec["executor"]["volumeMounts"]


def run_with_stand_in(tmp_path, program, body, *words):
    (tmp_path / program).write_text(f"#!/bin/sh\n{body}\n")
    (tmp_path / program).chmod(0o755)
    return subprocess.check_output(words, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True)


@pytest.mark.parametrize("words", [["submit-standalone.sh", "spark://master:7077"], ["submit-yarn.sh"]])
def test_the_submit_scripts_chain_real_commands(tmp_path, words):
    script = (ROOT / "deploy" / words[0], *words[1:], "cape.toml", "2027-01-02")
    lines = run_with_stand_in(tmp_path, "spark-submit", 'echo "$@"', *script).splitlines()
    for job, line in zip(("build-tables", "recommend"), lines, strict=True):
        assert ",".join(COMPANIONS[4, 2]) in line
        check_command([job, *line.partition(f"jobs/{job.replace('-', '_')}.py")[2].split()], tmp_path)


def test_the_discovery_script_lists_the_gpus(tmp_path):
    found = run_with_stand_in(tmp_path, "nvidia-smi", "echo 0; echo 1", ROOT / "deploy/discover-gpus.sh")
    assert yaml.safe_load(found) == {"name": "gpu", "addresses": ["0", "1"]}
