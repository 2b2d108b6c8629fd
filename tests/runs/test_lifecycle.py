"""Rollbacks, damage and pruning, case by case and below Spark."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from cape_spark import CheckError, InputError
from cape_spark.runs.browse import describe_runs
from tests.runs.nights import Crash, Shop, crash


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def test_a_rollback_stands_under_any_id_until_a_night_has_new_input(shop):
    good, _ = shop.night(1), shop.night(2)
    shop.publish(good.record.run_id)
    for again in ({}, {"output__run_id": "another"}):
        shop.night(2, **again)
        assert shop.served() == good.record.run_id
    (shop.folder / "out/history.json").write_text("")
    shop.night(2)
    assert shop.served() == good.record.run_id
    assert shop.night(3).record.run_id == shop.served()


def test_an_older_log_displaces_nothing_whether_or_not_it_was_run_before(shop):
    shop.night(2), (newest := shop.night(3)), shop.night(2)
    with pytest.raises(CheckError, match=r"2023-11-15 22:13:20 UTC, is 48.0 hours before.*checks\.max_hours_back"):
        shop.night(1)
    assert shop.served() == newest.record.run_id


@pytest.mark.parametrize("given", [{}, {"output__run_id": "night"}])
def test_a_finished_run_that_is_cut_short_is_made_again_beside_it(shop, given):
    first = shop.night(1, **given)
    part = shop.folder / f"out/runs/{first.record.run_id}/recommendations/part-00000.parquet"
    part.write_bytes(part.read_bytes()[:50])
    again = shop.night(1, **given)
    assert (shop.served(), part.stat().st_size) == (again.record.run_id, 50)
    assert again.record.run_id != first.record.run_id
    assert shop.night(1, **given).record.token == again.record.token


@pytest.mark.parametrize("lost", ["items/part-00000.parquet", "_work/steps/tables.json", "_work/start.json"])
def test_a_retry_makes_again_what_was_lost_between_attempts(shop, lost):
    with pytest.raises(Crash):
        shop.night(1, meanwhile=crash)
    next(shop.folder.glob(f"out/runs/*/{lost}")).write_text("")
    run = shop.night(1)
    assert shop.run_ids() == {shop.served()}
    assert run.record.extents["items/part-00000.parquet"].rows == 1


def test_only_bad_input_discards_an_attempt(shop):
    def fail(error):
        with pytest.raises(error):
            shop.night(1, meanwhile=lambda _: (_ for _ in ()).throw(error))
        return len(list(shop.folder.glob("out/runs/*/items/*")))

    assert [fail(OSError), fail(MemoryError), fail(InputError)] == [1, 1, 0]


def test_damage_is_listed_and_mended_even_by_a_night_that_fails(shop):
    first, second = shop.night(1), shop.night(2)
    (second.folder / "run.json").write_text("{")
    (shop.folder / "out/latest.json").write_text("")
    listed = describe_runs(shop.output)
    assert "latest.json is damaged" in listed
    assert "no run.json that this release can read" in listed
    with pytest.raises(CheckError, match="events, down from"):
        shop.night(3, counts={"events": 5}, output__keep_runs=1)
    assert json.loads((shop.folder / "out/latest.json").read_text())["items"] == f"runs/{first.record.run_id}/items"


def test_only_a_run_of_this_folder_is_published(shop):
    Shop(shop.folder / "trial").night(1, output__run_id="t"), shop.night(1)
    with pytest.raises(InputError, match="no finished run"):
        shop.publish("../../trial/out/runs/t")


def test_tables_that_a_later_run_lacks_are_no_longer_named(shop):
    lists = shop.night(1, tables=["items", "forward", "recommendations"])
    tables = shop.night(2, "build-tables")
    assert shop.output.published_ids() == {"items": tables.record.run_id, "recommendations": lists.record.run_id}


def test_trials_and_failures_do_not_push_out_the_runs_that_were_served(shop):
    shop.settings = {"output__keep_runs": 2}
    shop.night(1, output__run_id="old"), shop.night(2, output__run_id="good")
    for day in (3, 4, 5):
        shop.night(day, output__run_id=f"trial-{day}", output__publish=False)
        with pytest.raises(CheckError):
            shop.night(day, counts={"users": 1}, output__run_id=f"bad-{day}")
    shop.night(6, output__run_id="new")
    assert shop.run_ids() == {"good", "new", "trial-4", "trial-5", "bad-4", "bad-5"}


@pytest.mark.parametrize("key", ["tuned_by", "fitted"])
@pytest.mark.parametrize("by_a_kept_run", [False, True])
def test_pruning_spares_the_tuning_in_use(shop, key, by_a_kept_run):
    shop.settings = {"output__keep_runs": 1}
    shop.night(1, "evaluate", output__run_id="used")
    use = {f"recommend__{key}": "used" if key == "tuned_by" else shop.folder / "out/runs/used/blend.json"}
    if by_a_kept_run:
        shop.night(1, output__run_id="lists", **use)
    for day in (2, 3, 4):
        shop.night(day, "evaluate", output__run_id=f"day-{day}", **{} if by_a_kept_run else use)
    assert shop.run_ids() - {"lists"} == {"used", "day-3", "day-4"}


def test_abandoned_work_goes_without_keep_runs(shop):
    for given in ({"output__run_id": "last-week"}, {"output__run_id": "yesterday"}, {}):
        with pytest.raises(Crash):
            shop.night(1, meanwhile=crash, **given)
    start = shop.folder / "out/runs/last-week/_work/start.json"
    start.write_text(json.dumps(json.loads(start.read_text()) | {"started": str(datetime.now(UTC) - timedelta(8))}))
    run = shop.night(2)
    assert shop.run_ids() == {"yesterday", run.record.run_id}


def test_a_night_follows_one_whose_folder_was_removed(shop):
    shutil.rmtree(shop.night(1).folder.path)
    assert shop.night(1).record.run_id == shop.served()
