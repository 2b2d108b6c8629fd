"""The commands, settings, links and code in the docs, the example settings and the deployment files."""

import os
import re
import shlex
import subprocess
import tomllib

import pytest
import tomli_w
import yaml

from cape_spark import load_settings, refresh
from cape_spark.cli import main
from cape_spark.config import SECTIONS
from cape_spark.storage.delta import DELTA_PACKAGE
from tests import settings_page
from tests.jobs import ROOT, overrides_for, write_shop

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REQUIRED = '[interactions]\npath = "log"\n[backbone]\npath = "model"\nsemantic_ids = "index.json"\n'
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def check_command(words, tmp_path):
    """Parses the words after `cape`, and loads the settings that they set."""
    given = main.commands[words[0]].make_context("cape", words[1:]).params
    (tmp_path / "required.toml").write_text(REQUIRED)
    assert load_settings(tmp_path / "required.toml", overrides=given.get("overrides", ()))


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text() == settings_page.render()


@each_page
def test_settings_and_commands_are_real(page, tmp_path):
    (tmp_path / "required.toml").write_text(REQUIRED)
    for block in blocks(page, "toml"):
        (tmp_path / "shown.toml").write_text(block)
        assert load_settings(tmp_path / "required.toml", tmp_path / "shown.toml")
    for section, key in re.findall(rf"`({'|'.join(SECTIONS)})\.(?!toml|py|md)(\w+)", page.read_text()):
        assert key in SECTIONS[section].model_fields
    for line in "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|bin/)cape (.*)|jobs/(\w+\.py.*)", line):
            words = shlex.split(found[1] or found[2], comments=True)
            check_command([words[0].removesuffix(".py").replace("_", "-"), *words[1:]], tmp_path)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_python_example_runs(spark, tmp_path, monkeypatch):
    shop = write_shop(tmp_path)
    settings = load_settings(overrides=overrides_for(tmp_path, **shop))
    (tmp_path / "shop.toml").write_text(tomli_w.dumps(settings.model_dump(exclude_defaults=True)))
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark}
    exec("".join(blocks(ROOT / "docs/output.md", "python")), names)
    assert names["lists"].count() == 300
    assert names["pairs"].columns == ["item_id", "neighbor_id", "count", "is_tail"]


@pytest.mark.parametrize("name", ["laptop", "cluster"])
def test_the_example_settings_run(spark, tmp_path, name):
    shop = write_shop(tmp_path)
    if name == "cluster":
        spark.read.parquet(f"{tmp_path}/log.parquet").selectExpr(
            "user_id", "item_id", "timestamp - 1700001000 + unix_timestamp() AS timestamp"
        ).write.format("delta").save(f"{tmp_path}/events")
        shop |= {"interactions__path": tmp_path / "events", "recommend__eligible": tmp_path / "log.parquet"}
    run = refresh(spark, load_settings(ROOT / f"conf/{name}.toml", overrides=overrides_for(tmp_path, **shop)))
    assert run.record.counts["lists"] == 60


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
        assert DELTA_PACKAGE in line
        check_command([job, *line.partition(f"jobs/{job.replace('-', '_')}.py")[2].split()], tmp_path)


def test_the_discovery_script_lists_the_gpus(tmp_path):
    found = run_with_stand_in(tmp_path, "nvidia-smi", "echo 0; echo 1", ROOT / "deploy/discover-gpus.sh")
    assert yaml.safe_load(found) == {"name": "gpu", "addresses": ["0", "1"]}
