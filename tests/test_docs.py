"""The commands, settings, links and code in the docs and the example settings."""

import re
import shlex

import pytest
import tomli_w

from cape_spark import load_settings, refresh
from cape_spark.cli import main
from cape_spark.settings.loading import SECTIONS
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
    assert names["pairs"].columns == ["item_id", "neighbor_id", "count", "is_tail", "score"]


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
