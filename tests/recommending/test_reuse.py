import shutil
from datetime import timedelta
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cape_spark import publish, refresh
from cape_spark.arrays import PAD
from cape_spark.log.ids import IdLookup
from cape_spark.ranking.fitting.features import COUNT
from cape_spark.ranking.fitting.net import fit_net
from cape_spark.recommending.stored_pools import Scored, read_index, write_index
from cape_spark.runs.audience import user_keys
from cape_spark.storage.paths import open_path
from tests.jobs import lists_of, random_sequences, read, rows_of, settings_for, write_log, write_shop

SEQUENCES = random_sequences()
TURNS = dict(zip(SEQUENCES, (user_keys(pa.array(SEQUENCES)) % 3).tolist(), strict=True))
NIGHTS = count()


def due(night):
    return {user for user, turn in TURNS.items() if (night + turn) % 3 == 0}


def metrics(run):
    return {row["metric"]: row["value"] for row in read(run, "diagnostics")}


def reused(run):
    return round(metrics(run)["reused_share"] * run.record.counts["lists"])


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    given = write_shop(folder) | {"recommend__reuse_nights": 3, "recommend__users_per_task": 25}
    return folder, given, refresh(spark, settings_for(folder, **given))


@pytest.fixture
def night(spark, first, tmp_path):
    """Runs another night, on a copy of the first one's output."""
    folder, given, _ = first
    shutil.copytree(folder / "out", tmp_path / "out")

    def run(sequences=SEQUENCES, **changes):
        log = write_log(tmp_path / "log.parquet", rows_of(sequences))
        own = {"interactions__path": log, "output__path": tmp_path / "out", "output__run_id": f"night-{next(NIGHTS)}"}
        return refresh(spark, settings_for(folder, **given | own | changes))

    return run


def test_with_no_change_in_the_log_no_list_changes_and_each_user_has_one_turn(first, night):
    assert reused(first[2]) == 0
    for number, size in enumerate((7, 60, 25), 1):
        run = night(recommend__users_per_task=size, tables__events_per_task=10 * size, output__keep_runs=1)
        found = metrics(run)
        assert lists_of(run) == lists_of(first[2])
        assert found["reuse_compared_lists"] == len(due(number))
        assert reused(run) == 60 - len(due(number))
        assert found["reuse_items_kept"] == 1
    assert f"{found['reused_share']:.1%} of the lists come from reused pools" in repr(run)
    assert not Path(run.folder.path).with_name(first[2].record.run_id).exists(), "pruning left the pools"

    plain = night(recommend__reuse_nights=1)
    assert lists_of(plain) == lists_of(first[2])
    assert not (plain.folder / "pools").exists()
    assert "About 100% of users have no new event since the published run" in repr(plain)


def test_a_kept_pool_follows_ids_stock_and_seen_items_and_an_active_user_gets_a_fresh_one(first, night, tmp_path):
    active = {user: [*SEQUENCES[user], 39, 38, 39] for user in range(12)}  # which reorders the indexes
    idle = next(user for user in set(range(12, 60)) - due(1) if len(SEQUENCES[user]) >= 10)
    remembered = {idle: [lists_of(first[2])[idle][0], *SEQUENCES[idle]]}  # too old to change the prompt
    gone = pd.DataFrame(read(first[2], "recommendations")).item_id.mode()[0]
    pd.DataFrame({"item_id": list(set(range(44)) - {gone})}).to_parquet(tmp_path / "stock.parquet")
    sequences, stock = SEQUENCES | active | remembered, {"recommend__eligible": tmp_path / "stock.parquet"}
    run = night(sequences, **stock)
    full = night(sequences, **stock, recommend__reuse_nights=1, output__path=tmp_path / "full")

    fresh, lists = set(active) | due(1), lists_of(run)
    assert 20 < 60 - len(fresh) - metrics(run)["thin_pools"] <= reused(run) <= 60 - len(fresh)
    assert {user: lists[user] for user in fresh} == {user: lists_of(full)[user] for user in fresh}
    assert all(len(set(items) - {gone, *sequences[user]}) == 5 for user, items in lists.items())
    both = pd.DataFrame(read(run, "recommendations")).merge(
        pd.DataFrame(read(full, "recommendations")), on=["user_id", "item_id"]
    )
    assert len(both) > 250
    assert np.allclose(both.log_prob_x, both.log_prob_y, atol=1e-4)
    assert np.allclose(both.cooccurrence_x, both.cooccurrence_y)


def test_a_thin_pool_is_made_afresh(night, tmp_path):
    pd.DataFrame({"item_id": range(32, 44)}).to_parquet(tmp_path / "stock.parquet")
    run = night(recommend__eligible=tmp_path / "stock.parquet", output__publish=False)
    assert metrics(run)["thin_pools"] == 60
    assert not run.record.counts["faulty_lists"]


def test_a_long_pause_other_scoring_or_a_rollback_means_fresh_pools(spark, first, night, tmp_path):
    record = first[2].record.model_copy(update={"started": first[2].record.started - timedelta(days=3)})
    (tmp_path / f"out/runs/{record.run_id}/run.json").write_text(record.model_dump_json())
    paused = night(recommend__weight=2)
    assert (reused(paused), metrics(paused)["reuse_compared_lists"]) == (0, 60)

    other = night(backbone__softmax="codebook")
    publish(spark, settings_for(first[0], output__path=tmp_path / "out"), paused.record.run_id)
    for run in (other, night(SEQUENCES | {0: [1, 2]})):
        assert reused(run) == metrics(run)["reuse_compared_lists"] == 0


def test_a_ranker_with_unscored_sources_gives_the_same_lists_from_kept_pools(night, fitted):
    given = {"recommend__ranker": "blend", "recommend__fitted": fitted}
    before, after = night(**given), night(**given)
    assert (reused(before), reused(after)) == (0, 60 - len(due(1)))
    assert read(after, "recommendations", "user_id", "rank") == [
        row | {key: pytest.approx(row[key], abs=1e-4) for key in ("score", "log_prob")}
        for row in read(before, "recommendations", "user_id", "rank")
    ]


@pytest.fixture
def fitted(tmp_path):
    random = np.random.default_rng(0)
    features, hits = (
        random.normal(size=(60, 8, COUNT)).astype(np.float32),
        np.eye(8, dtype=np.float32)[np.arange(60) % 8],
    )
    net = fit_net(features, np.ones((60, 8), bool), hits, random.integers(0, 2**63, 60).astype(np.uint64), True, True)
    (tmp_path / "blend.json").write_text(net.to_json())
    return tmp_path / "blend.json"


def test_lost_or_damaged_files_only_lose_their_own_pools(tmp_path):
    folder, keys = open_path(tmp_path), np.arange(6, dtype=np.uint64)
    items = np.array([[number % 3, PAD] for number in range(6)], np.int32)
    scored = Scored(keys, keys << np.uint64(8), np.arange(6, dtype=np.int32), items, -items.astype(np.float32))
    parts = [
        Scored(*(values[2 * number :][:2] for values in scored)).write(folder, number, IdLookup.of(pa.array([7, 8, 9])))
        for number in range(3)
    ]
    write_index(folder, parts)
    empty = scored._replace(night=np.zeros(6, np.int32), items=items[:, :0], log_probs=items[:, :0])
    tonight = IdLookup.of(pa.array(["9", "7"], pa.large_string()))

    def found():
        return empty.filled_from(folder, read_index(folder), tonight).items[:, :1].ravel().tolist()

    assert found() == [1, PAD, 0, 1, PAD, 0]
    content = bytearray((tmp_path / "part-00000.arrow").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "part-00000.arrow").write_bytes(content)
    (tmp_path / "part-00002.arrow").unlink()
    assert found() == [PAD, PAD, 0, 1, PAD, PAD]
    (tmp_path / "part-index.json").write_text("[[0, 1")
    assert found() == []
