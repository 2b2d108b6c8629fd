"""The commands, settings, links and code in the docs and the example settings."""

import json
import re
import shlex
from contextlib import chdir

import pyarrow.parquet as pq
import pytest
import tomli_w

from cape_spark import load_settings, refresh
from cape_spark.cli import main
from cape_spark.settings.loading import SECTIONS
from tests import settings_page
from tests.jobs import (
    ROOT,
    lists_of,
    overrides_for,
    random_sequences,
    read,
    rows_of,
    settings_for,
    write_log,
    write_shop,
)
from tests.runs.nights import Crash, crash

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


def run_examples(page, spark, folder, **settings):
    """The page's Python, in a folder with these settings as its shop.toml."""
    given = load_settings(overrides=overrides_for(folder, **settings))
    (folder / "shop.toml").write_text(tomli_w.dumps(given.model_dump(exclude_defaults=True)))
    code, names = "".join(blocks(ROOT / "docs" / page, "python")), {"spark": spark}
    code = re.sub(r'(?<=parquet\(")|(?<=json\(")', f"{folder}/", code)  # the JVM keeps its own working folder
    with chdir(folder):
        exec(code, names)
    return names


def test_the_python_examples_run(spark, tmp_path):
    names = run_examples("output.md", spark, tmp_path, **write_shop(tmp_path))
    rows = [json.loads(line) for part in tmp_path.glob("lists/*.json") for line in part.read_text().splitlines()]
    assert {row["user_id"]: row["items"] for row in rows} == lists_of(names["run"]) != {}
    assert names["fallback"] == [row["item_id"] for row in read(names["run"], "popular")]
    assert names["pairs"].columns == ["item_id", "neighbor_id", "count", "is_tail", "score"]


def files_naming(user, folder):
    def text_of(file):
        return str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()

    return [str(file) for file in folder.rglob("*") if file.is_file() and user.encode() in text_of(file)]


def test_a_removed_user_is_in_no_file(spark, tmp_path, monkeypatch):
    """Zelda is named as a bot, and as the last user in Delta's statistics."""
    others = {f"user-{user}": items for user, items in random_sequences().items()}
    write_log(tmp_path / "log.parquet", rows_of(others | {"zelda": range(20)}))
    shop = {"recommend__ranker": "blend", "recommend__exclude_seen": True, "tables__max_user_items": 15}
    shop |= {"tables__max_bot_share": 1}
    night = refresh(spark, settings_for(tmp_path, **shop))
    night.table("recommendations").write.format("delta").save(f"{tmp_path}/out/delta/recommendations")
    with monkeypatch.context() as patch:
        patch.setattr("cape_spark.runs.job.survey_events", lambda *_: crash(_))
        with pytest.raises(Crash):
            refresh(spark, settings_for(tmp_path, **shop, output__run_id="killed"))
    found = " ".join(files_naming("zelda", tmp_path / "out"))
    assert all(place in found for place in (f"{night.folder}/recommendations", "run.json", "_work", "_delta_log"))

    write_log(tmp_path / "log.parquet", rows_of(others))
    run_examples("operating.md", spark, tmp_path, **shop, output__format="delta")
    assert files_naming("zelda", tmp_path) == []
    assert set(pq.read_table(tmp_path / "out/delta/recommendations")["user_id"].to_pylist()) == set(others)


@pytest.mark.parametrize("name", ["laptop", "cluster"])
def test_the_example_settings_run(spark, tmp_path, name):
    shop = write_shop(tmp_path)
    if name == "cluster":
        spark.read.parquet(f"{tmp_path}/log.parquet").selectExpr(
            "user_id", "item_id", "timestamp - 1700001000 + unix_timestamp() AS timestamp"
        ).write.format("delta").save(f"{tmp_path}/events")
        shop |= {"interactions__path": tmp_path / "events", "recommend__eligible": tmp_path / "events"}
    run = refresh(spark, load_settings(ROOT / f"conf/{name}.toml", overrides=overrides_for(tmp_path, **shop)))
    assert run.record.counts["lists"] == 60
