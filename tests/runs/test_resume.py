import json
import os
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError, build_tables, refresh
from cape_spark.runs.record import Run
from cape_spark.storage.paths import open_path
from tests.jobs import (
    command,
    environment,
    lists_of,
    overrides_for,
    random_sequences,
    rows_of,
    settings_for,
    wait_for,
    write_log,
    write_shop,
)
from tests.tiny_backbone import write_backbone


class Crash(BaseException):
    pass


def crash_in(monkeypatch, name):
    """The driver dies when the step has done its work and not yet recorded that."""
    step = Run.step

    def dying(run, current, kind, compute, writes=()):
        def compute_and_die():
            compute()
            raise Crash

        return step(run, current, kind, compute_and_die if current == name else compute, writes)

    monkeypatch.setattr(Run, "step", dying)


def test_a_crash_in_every_step_in_turn_still_gives_the_same_lists(spark, tmp_path, monkeypatch):
    shop = write_shop(tmp_path)
    expected = lists_of(refresh(spark, settings_for(tmp_path, **shop, output__path=tmp_path / "unbroken")))
    for name in ("events", "items", "tables", "catalog", "requests"):
        with monkeypatch.context() as patch:
            crash_in(patch, name)
            with pytest.raises(Crash):
                refresh(spark, settings_for(tmp_path, **shop))
        assert not (tmp_path / "out/latest.json").exists()
    assert lists_of(refresh(spark, settings_for(tmp_path, **shop))) == expected
    assert len(list(tmp_path.glob("out/runs/*"))) == 1


def test_a_retry_mends_lost_parts_and_takes_smaller_chunks(spark, tmp_path, monkeypatch):
    shop = write_shop(tmp_path) | {"output__run_id": "night", "recommend__eligible": tmp_path / "stock.parquet"}
    pq.write_table(pa.table({"item_id": range(30)}), tmp_path / "stock.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(Run, "finish", lambda *_: (_ for _ in ()).throw(Crash))
        with pytest.raises(Crash):
            refresh(spark, settings_for(tmp_path, **shop, recommend__users_per_task=20))
    folder = tmp_path / "out/runs/night"
    expected = lists_of(Run.open(open_path(folder)))
    (folder / "_work/receipts/0").write_text("")
    (folder / "recommendations/part-00001.parquet").write_text("PAR1")
    pq.write_table(pa.table({"item_id": [1]}), tmp_path / "stock.parquet")

    run = refresh(spark, settings_for(tmp_path, **shop, recommend__users_per_task=10, backbone__batch_size=3))
    assert lists_of(run) == expected
    assert (run.record.counts["chunks"], run.record.counts["chunks_resumed"]) == (5, 1)
    events = rows_of(random_sequences())
    share = sum(item >= 30 for _, item, _ in events) / len(events)
    for text in (repr(run), (folder / "report.html").read_text()):
        assert "14 of 44 items cannot be recommended" in text
        assert f"{share:.1%} of recent events" in text


def test_after_kill_9_the_same_command_skips_finished_stages_and_chunks(spark, tmp_path):
    shop = write_shop(tmp_path, random_sequences(users=200)) | {"recommend__users_per_task": 5}
    line = command("cape", "refresh", overrides=overrides_for(tmp_path, **shop))
    for sign in ("steps/events.json", "receipts/3"):
        driver = subprocess.Popen(line, env=environment(), start_new_session=True)
        wait_for(
            lambda sign=sign, driver=driver: (
                list(tmp_path.glob(f"out/runs/*/_work/{sign}")) or driver.poll() is not None
            )
        )
        os.killpg(driver.pid, signal.SIGKILL)
        assert driver.wait() == -signal.SIGKILL
    tables = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/runs/*/*_cooccurrence/*")}

    run = refresh(spark, settings_for(tmp_path, **shop))
    assert 0 < run.record.counts["chunks_resumed"] < run.record.counts["chunks"]
    assert tables == {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/runs/*/*_cooccurrence/*")}
    unbroken = shop | {"output__path": tmp_path / "unbroken", "recommend__users_per_task": 200}
    assert lists_of(run) == lists_of(refresh(spark, settings_for(tmp_path, **unbroken)))


def test_a_retry_under_a_run_id_keeps_its_input_and_its_clock(spark, tmp_path, monkeypatch):
    write_log(tmp_path / "log/a.parquet", [(1, 1, 1_700_000_000), (2, 1, 1_600_000_000)])
    given = {"interactions__path": tmp_path / "log", "interactions__filter": "event_time > now() - INTERVAL 1 DAY"}
    settings = settings_for(tmp_path, **given, output__run_id="night")
    with monkeypatch.context() as patch:
        patch.setattr(Run, "step", lambda *_: (_ for _ in ()).throw(Crash))
        with pytest.raises(Crash):
            build_tables(spark, settings)
    start = tmp_path / "out/runs/night/_work/start.json"
    start.write_text(json.dumps(json.loads(start.read_text()) | {"started": "2023-11-15T00:00:00Z"}))
    write_log(tmp_path / "log/b.parquet", [(3, 1, 1_700_000_000)])
    assert build_tables(spark, settings).record.counts["users"] == 1


def test_a_result_that_depends_on_the_clock_is_not_reused(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    fixed, moving = settings_for(tmp_path), settings_for(tmp_path, interactions__filter="event_time < now()")
    assert build_tables(spark, fixed).record.token == build_tables(spark, fixed).record.token
    assert build_tables(spark, moving).record.run_id != build_tables(spark, moving).record.run_id


def test_changed_settings_or_weights_are_never_resumed_into(spark, tmp_path, monkeypatch):
    shop = write_shop(tmp_path) | {"output__run_id": "night"}
    crash_in(monkeypatch, "events")
    with pytest.raises(Crash):
        refresh(spark, settings_for(tmp_path, **shop))
    with pytest.raises(InputError, match="other settings, weights"):
        refresh(spark, settings_for(tmp_path, **shop, recommend__weight=1))
    write_backbone(tmp_path / "model", semantic_ids=json.loads((tmp_path / "model/index.json").read_text()), seed=1)
    with pytest.raises(InputError, match="other settings, weights"):
        refresh(spark, settings_for(tmp_path, **shop))
    assert (tmp_path / "out/runs/night/_work/start.json").exists()
