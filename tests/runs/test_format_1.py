"""`format-1/` is an output folder as the first release wrote it for `write_shop`'s made-up log and random backbone.

`monday` is a `refresh`, `tuesday` a `recommend` with another weight, and `tuning` an `evaluate`.
"""

import shutil
from pathlib import Path

import pytest

from cape_spark import CheckError, InputError, publish, recommend
from cape_spark.recommending.show import describe_list
from cape_spark.runs.browse import describe_runs
from tests.jobs import lists_of, settings_for, write_shop
from tests.runs.nights import Shop
from tests.tiny_backbone import write_backbone

OLD = Path(__file__).with_name("format-1")


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(OLD, tmp_path / "out")
    return Shop(tmp_path)


def test_it_is_listed_shown_and_printed(shop):
    listed = [line.split() for line in describe_runs(shop.output).splitlines()[1:]]
    assert [row[:2] for row in listed] == [["monday", "refresh"], ["tuesday", "recommend"], ["tuning", "evaluate"]]
    assert listed[1][4:6] == ["60", "published:"]
    run, shown = shop.output.published_run("recommendations"), describe_list(shop.output, "3")
    assert [int(line.split()[1]) for line in shown.splitlines()[2:]] == lists_of(run)[3]
    assert repr(run).startswith("Run tuesday (recommend, finished ")
    assert all(run.is_whole() for run in shop.output.runs())


def test_a_part_that_was_cut_short_is_noticed(shop):
    part = shop.folder / "out/runs/monday/recommendations/part-00000.parquet"
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        shop.publish("monday")


def test_it_is_compared_with_and_pruned(shop):
    shop.settings = {"output__keep_runs": 1}
    with pytest.raises(CheckError, match="12 lists, down from 60"):
        shop.night(1, counts={"lists": 12}, output__run_id="bad")
    shop.night(2, output__run_id="wednesday")
    assert shop.run_ids() == {"monday", "tuesday", "tuning", "bad", "wednesday"}
    shop.night(3, output__run_id="thursday")
    assert "monday" in shop.run_ids(), "tuesday is kept, and read its tables"
    shop.night(4, "recommend", tables=["recommendations", "popular", "diagnostics"], output__run_id="friday")
    shop.night(5, output__run_id="saturday")
    assert shop.run_ids() == {"tuning", "bad", "thursday", "friday", "saturday"}


def test_it_is_recommended_from_and_rolled_back_to(spark, shop):
    given = write_shop(shop.folder)
    run = recommend(spark, settings_for(shop.folder, **given))
    assert (run.record.tables_from, shop.served()) == ("monday", run.record.run_id)
    monday = publish(spark, settings_for(shop.folder), "monday")
    assert (shop.served(), lists_of(run)) == ("monday", lists_of(monday))
    assert monday.table("recommendations").count() == 300
    assert all(
        (shop.folder / "out" / file.relative_to(OLD)).read_bytes() == file.read_bytes()
        for file in OLD.glob("runs/**/*.*")
    )

    write_backbone(shop.folder / "model", range(44), seed=1)
    with pytest.raises(InputError, match=r"tuned by tuning for another model.*checks\.tuning"):
        recommend(spark, settings_for(shop.folder, **given, recommend__tuned_by="tuning"))
