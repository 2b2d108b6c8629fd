import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError, build_tables, load_settings, recommend, refresh
from tests import brute_force
from tests.jobs import lists_of, random_sequences, read, rows_of, settings_for, write_log, write_shop
from tests.shared_data import SHARED, needs_shared

SEQUENCES = random_sequences()


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    given = write_shop(folder)
    return folder, given, refresh(spark, settings_for(folder, **given))


def variant(shop, tmp_path, **changes):
    folder, given, _ = shop
    return settings_for(folder, **given | {"output__path": tmp_path / "out"} | changes)


def test_every_user_gets_a_full_list_of_unseen_items_led_by_the_backbones_first(shop):
    folder, _, run = shop
    rows = pd.DataFrame(read(run, "recommendations", "user_id", "rank"))
    assert list(rows) == [
        "user_id",
        "rank",
        "item_id",
        "score",
        "log_prob",
        "cooccurrence",
        "source",
        "is_tail",
        "because",
    ]
    assert set(rows.source) == {"beam", "cooccurrence"}
    windows, baskets = brute_force.count_windows(SEQUENCES.values()), brute_force.count_users(SEQUENCES.values())
    head = brute_force.order_items(SEQUENCES.values())[: run.record.counts["head_items"]]
    assert set(rows.user_id) == set(SEQUENCES)
    for user, own in rows.groupby("user_id"):
        history = SEQUENCES[user][-10:]
        assert own["rank"].tolist() == [1, 2, 3, 4, 5]
        assert len(set(own.item_id) - set(SEQUENCES[user])) == 5
        assert own.iloc[0].log_prob == own[own.source == "beam"].log_prob.max()
        assert own.score[1:].is_monotonic_decreasing
        assert own.is_tail.tolist() == [item not in head for item in own.item_id]
        evidence = [
            sum(windows[had][item] for had in history) / len(history) * (item not in head) for item in own.item_id
        ]
        assert own.cooccurrence.tolist() == pytest.approx(evidence)
        for item, because in zip(own.item_id, own.because, strict=True):
            table = windows if any(windows[had][item] for had in history) else baskets
            best = max(reversed(history), key=lambda had: table[had][item])
            assert because == best if item not in head and table[best][item] else pd.isna(because)
    assert rows.because.notna().sum() > 100

    assert json.loads((folder / "out/latest.json").read_text()) == {
        table: f"runs/{run.record.run_id}/{table}" for table in run.record.tables
    }
    assert {"build_tables", "recommend"} <= set(json.loads((run.folder / "run.json").read().to_pybytes())["seconds"])
    assert {file.name for file in run.folder.children()} == {*run.record.tables, "run.json", "report.html"}
    assert [row["item_id"] for row in read(run, "popular")] == brute_force.order_items(SEQUENCES.values())[:5]
    shares = {(row["method"], row["segment"], row["metric"]): row["value"] for row in read(run, "diagnostics")}
    assert shares["cape", "tail", "list_share"] == pytest.approx(rows.is_tail.mean())
    assert "untuned" in run.record.summary[-1]


def test_the_halves_alone_give_the_same_lists_on_other_partitions_and_batches(spark, shop, tmp_path):
    settings = variant(shop, tmp_path, tables__events_per_task=100, recommend__users_per_task=7, backbone__batch_size=1)
    with pytest.raises(InputError, match="build-tables"):
        recommend(spark, settings)
    build_tables(spark, settings)
    run = recommend(spark, settings)
    assert lists_of(run) == lists_of(shop[2])
    workers = run.record.counts["workers"]
    assert sum(worker["chunks"] for worker in workers) >= 8
    assert len({worker["process"] for worker in workers}) == len(workers), "a worker loaded the model twice"


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_the_format_does_not_change_the_lists(spark, shop, tmp_path, name):
    rows = pd.DataFrame(rows_of(SEQUENCES), columns=["user_id", "item_id", "timestamp"]).sample(frac=1, random_state=0)
    rows["timestamp"] = pd.to_datetime(rows.timestamp, unit="s").astype(str)
    (tmp_path / name).write_text(
        rows.to_csv(index=False) if name == "log.csv" else rows.to_json(orient="records", lines=True)
    )
    found = lists_of(refresh(spark, variant(shop, tmp_path, interactions__path=tmp_path / name)))
    assert {int(user): list(map(int, items)) for user, items in found.items()} == lists_of(shop[2])


def test_listed_users_get_eligible_items_from_older_tables(spark, shop, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(SEQUENCES | {100: [999], 101: [43, 999]}))
    pq.write_table(pa.table({"user_id": ["3", "100", "101", "nobody"]}), tmp_path / "users.parquet")
    pq.write_table(pa.table({"item_id": [*range(36, 44), 5000]}), tmp_path / "stock.parquet")
    paths = {
        "interactions__path": "log.parquet",
        "recommend__users": "users.parquet",
        "recommend__eligible": "stock.parquet",
    }
    run = recommend(
        spark,
        variant(shop, tmp_path, tables__path=shop[0] / "out", **{key: tmp_path / name for key, name in paths.items()}),
    )
    lists = lists_of(run)
    assert set(lists) == {3, 100, 101}
    assert all(len(items) == 5 and set(items) <= set(range(36, 44)) for items in lists.values())
    assert 43 not in lists[101]
    assert {row["user_id"] for row in read(run, "recommendations") if row["source"] == "popular"} == {100}
    counted = {row["metric"]: row["value"] for row in read(run, "diagnostics")}
    assert (counted["users_without_events"], counted["unknown_eligible_items"]) == (1, 1)


def test_a_filter_on_time_forgets_no_purchase(spark, shop, tmp_path):
    run = refresh(spark, variant(shop, tmp_path, interactions__filter="timestamp > 1700000200"))
    lists = lists_of(run)
    assert set(lists) == {user for user, items in SEQUENCES.items() if len(items) > 4}
    assert not any(set(items) & set(SEQUENCES[user]) for user, items in lists.items())
    assert f"{60 - len(lists)} users get no list" in repr(run)


def test_semantic_ids_may_be_a_parquet_table(spark, shop, tmp_path):
    index = json.loads((shop[0] / "model/index.json").read_text())
    pq.write_table(
        pa.table({"item_id": list(map(int, index)), "tokens": list(index.values())})[::-1], tmp_path / "ids.parquet"
    )
    assert lists_of(
        refresh(spark, variant(shop, tmp_path, backbone__semantic_ids=tmp_path / "ids.parquet"))
    ) == lists_of(shop[2])


def test_ids_that_do_not_match_stop_the_run_with_examples_and_leave_nothing(spark, shop, tmp_path):
    index = json.loads((shop[0] / "model/index.json").read_text())
    (tmp_path / "index.json").write_text(json.dumps({f"{int(item):03}": tokens for item, tokens in index.items()}))
    with pytest.raises(InputError, match=r"Only 0 .* like \[0, .* like \['000', "):
        refresh(spark, variant(shop, tmp_path, backbone__semantic_ids=tmp_path / "index.json"))
    assert not list(tmp_path.glob("out/runs/*"))


def test_the_session_comes_back_as_it_was(spark, shop, tmp_path):
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "77")
    before = spark.conf.getAll
    build_tables(spark, variant(shop, tmp_path))
    assert spark.conf.getAll == before
    assert spark.sparkContext.getLocalProperty("spark.job.description") is None
    spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")


def shared_settings(name, tmp_path, *overrides):
    expected = pd.read_parquet(SHARED / f"expected/{name}.parquet")
    expected[["user_id"]].to_parquet(tmp_path / "users.parquet")
    given = [f"output.path={tmp_path}/out", f"cache.path={tmp_path}", f"recommend.users={tmp_path}/users.parquet"]
    return load_settings(SHARED / f"conf/{name}.toml", overrides=[*given, *overrides]), expected


@needs_shared
@pytest.mark.parametrize("name", ["beauty", "industrial"])
def test_lists_equal_those_of_generate_and_plain_counting(spark, tmp_path, name):
    settings, expected = shared_settings(name, tmp_path)
    run = refresh(spark, settings)
    found = pd.DataFrame(read(run, "recommendations"))
    rows = found.merge(expected, on=["user_id", "item_id"], suffixes=("", "_expected"))
    assert len(rows) == len(found) == 10 * expected.user_id.nunique()
    assert (rows.source == rows.source_expected).all()
    assert (rows.log_prob - rows.log_prob_expected).abs().max() < 1e-3
    at_place = rows.merge(expected, on=["user_id", "rank"], suffixes=("", "_at_place"))
    assert (at_place.score_expected - at_place.score_at_place).abs().max() < 1e-4
    assert run.record.counts["next_item_wins"] > 0.7
