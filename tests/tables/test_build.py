from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError, build_tables, neighbors
from cape_spark.ranking.tables import map_tables
from cape_spark.storage.cache import Cache
from cape_spark.tables.build import count_tables
from tests import brute_force
from tests.jobs import random_sequences, read, rows_of, settings_for, shuffle_spans, write_log
from tests.shared_data import SHARED, needs_shared


def tables_of(run, tmp_path):
    settings, cache = run.record.settings["tables"], Cache(run.record.token, str(tmp_path))
    return map_tables(
        run.folder, run.record.counts["head_items"], settings["head_neighbors"], cache, settings["timing"]
    )


def assert_exact(run, tmp_path, sequences, **rules):
    item_ids, expected = brute_force.build_tables(sequences, **rules)
    items = [(row["index"], row["item_id"], row["is_tail"]) for row in read(run, "items")]
    assert items == [(index, item, index >= expected.head_size) for index, item in enumerate(item_ids)]
    found = tables_of(run, tmp_path)
    np.testing.assert_equal(
        (found.head_size, found.events, found.users), (expected.head_size, expected.events, expected.users)
    )
    for name in expected.sides if run.record.settings["tables"]["head_neighbors"] else found.sides:
        np.testing.assert_equal(found.sides[name], expected.sides[name], name)


@pytest.mark.parametrize("seed", range(8))
def test_tables_equal_brute_force_however_the_work_is_cut(spark, tmp_path, seed, monkeypatch):
    if seed in (0, 3, 4, 5):
        shuffle_spans(monkeypatch)
    random = np.random.default_rng(seed)
    rules = {
        "top_n": int(random.choice([1, 3, 50])),
        "window": int(random.choice([1, 3, 10])),
        "tail_share": [0.8, 0.5, 1.0][seed % 3],
        "timing": seed != 6,
    }
    name = [int, "{}x".format][seed % 2]
    size = 6 if seed < 4 else 40  # few items make hot rows
    drawn = [
        (int(user), name(int(size * random.random() ** 3)), int(time), int(visit))
        for user, time, visit in random.integers([25, 30, 3], size=(300, 3))
    ]
    for part in range(3):
        write_log(tmp_path / f"log/{part}.parquet", drawn[part::3], ["user_id", "item_id", "timestamp", "visit"])
    settings = settings_for(
        tmp_path,
        interactions__path=tmp_path / "log",
        tables__head_neighbors=seed % 4 != 3,
        tables__events_per_task=[60, 130, 10_000, 80][seed % 4],
        spark__sql__execution__arrow__maxRecordsPerBatch=[2, 1000][seed % 2],
        **({"interactions__sequence": "visit"} if seed % 3 else {}),
        **{f"tables__{key}": value for key, value in rules.items()},
    )
    run = build_tables(spark, settings)

    first_visits = {row[:3]: row[3] for row in sorted(drawn, key=lambda row: -row[3])}
    sequences, visits, times = {}, {}, {}
    for (user, item, time), visit in sorted(
        first_visits.items(), key=lambda event: (event[0][2], brute_force.tie_order(*event[0][:2]))
    ):
        sequences.setdefault(user, []).append(item)
        visits.setdefault((user, visit if seed % 3 else 0), []).append(item)
        times.setdefault((user, visit if seed % 3 else 0), []).append(time)
    assert_exact(
        run, tmp_path, list(sequences.values()), visits=list(visits.values()), times=list(times.values()), **rules
    )
    assert run.record.counts["hot_rows"] or seed not in (0, 1, 3)


def test_counting_again_with_other_hot_rows_does_not_read_the_first_attempts_cache(spark, tmp_path, monkeypatch):
    def twice(spark, corpus, folder, work):
        hot = replace(corpus, settings=corpus.settings.model_copy(update={"events_per_task": 30}))
        assert count_tables(spark, hot, work / "first", work).hot_rows
        work.delete()
        return count_tables(spark, corpus, folder, work)

    monkeypatch.setattr("cape_spark.tables.job.count_tables", twice)
    sequences = random_sequences(users=20, items=12)
    write_log(tmp_path / "log.parquet", rows_of(sequences))
    run = build_tables(spark, settings_for(tmp_path, tables__head_neighbors=True))
    assert_exact(run, tmp_path, list(sequences.values()))


@pytest.mark.parametrize("files", [1, 7])
def test_ties_go_to_the_lower_index_on_any_partitions(spark, tmp_path, files):
    rows = [(1, "hub", 1), (1, "c", 2), (2, "hub", 1), (2, "a", 2), (3, "hub", 1), (3, "b", 2), (4, "hub", 1)]
    for part in range(files):
        write_log(tmp_path / f"log/{part}.parquet", rows[::-1][part::files])
    run = build_tables(
        spark,
        settings_for(
            tmp_path, interactions__path=tmp_path / "log", tables__top_n=2, tables__events_per_task=700 // files
        ),
    )
    assert read(run, "user_cooccurrence")[0] == {
        "index": 0,
        "neighbors": [1, 2],
        "counts": [1, 1],
        "largest_dropped": 1,
        "total": 3,
    }
    assert [row["item_id"] for row in read(run, "items")] == ["hub", "a", "b", "c"]


@pytest.mark.parametrize("ids", [["007", "7", "10", "9", "é", "日本", "-1"], [2**31, 2**53 + 1, 2**53, -5, 0]])
def test_ids_stay_distinct_and_come_back_as_given(spark, tmp_path, ids):
    write_log(tmp_path / "log.parquet", rows_of({user: ids for user in ids}))
    assert_exact(build_tables(spark, settings_for(tmp_path, tables__events_per_task=30)), tmp_path, [ids] * len(ids))


def test_100_items_have_a_head_of_20_and_the_same_numbers_every_time(spark, tmp_path):
    write_log(tmp_path / "log.parquet", [(item % 7, item, 0) for item in range(100)])
    first, second = (build_tables(spark, settings_for(tmp_path, tables__events_per_task=size)) for size in (40, 1000))
    assert read(first, "items") == read(second, "items")
    assert sum(not row["is_tail"] for row in read(first, "items")) == 20


def test_a_user_with_50_000_items_and_an_item_that_every_user_has(spark, tmp_path):
    heavy, others = np.arange(50_000), np.arange(1, 30_001)
    users = np.concatenate([np.zeros_like(heavy), others, others])
    items = np.concatenate([heavy, np.zeros_like(others), 49_000 + others % 1000])
    pq.write_table(
        pa.table({"user_id": users, "item_id": items, "timestamp": np.arange(len(users))}), tmp_path / "log.parquet"
    )
    run = build_tables(
        spark, settings_for(tmp_path, tables__top_n=3, tables__tail_share=0.99, tables__events_per_task=20_000)
    )
    table = tables_of(run, tmp_path).user  # the head is item 0 and 499 of the 1,000 items that 31 users have
    assert run.record.counts["hot_rows"] == 1
    assert (table.neighbors[:3].tolist(), table.counts[:3].tolist(), table.largest_dropped[0]) == (
        [500, 501, 502],
        [31] * 3,
        31,
    )
    assert table.total[0] == 501 * 31 + 48_999
    assert (table.neighbors.reshape(-1, 3)[503:] == [500, 501, 502]).all()
    assert (table.total[503:] == 49_499).all()


def test_a_bot_is_left_out_and_named_unless_bots_hold_too_much(spark, tmp_path):
    people = random_sequences(longest=8)
    write_log(tmp_path / "log.parquet", rows_of(people | {777: list(range(12))}))
    with pytest.raises(InputError, match=r"\(777\).*tables\.max_bot_share"):
        build_tables(spark, settings_for(tmp_path, tables__max_user_items=10, tables__max_bot_share=0.01))
    assert not list(tmp_path.glob("out/runs/*"))
    run = build_tables(spark, settings_for(tmp_path, tables__max_user_items=10, tables__head_neighbors=True))
    assert run.record.counts["bots"] == {"users": 1, "events": 12, "user_ids": ["777"]}
    assert "777" in run.record.summary[-1]

    for table, rows in {"user": brute_force.count_users, "sequence": brute_force.count_windows}.items():
        whole, found = rows(people.values()), neighbors(spark, tmp_path / "out", table).collect()
        assert {row[:3] for row in found} == {(item, *entry) for item, row in whole.items() for entry in row.items()}
        mass = {item: sum(row.values()) for item, row in whole.items()}
        expected = [count / (mass[item] * mass[other]) ** 0.5 for item, other, count, *_ in found]
        assert [row.score for row in found] == pytest.approx(expected)


def test_the_run_records_what_was_cut(spark, tmp_path):
    sequences = random_sequences()
    write_log(tmp_path / "log.parquet", rows_of(sequences))
    table = brute_force.build_tables(list(sequences.values()), top_n=4)[1].user
    assert build_tables(spark, settings_for(tmp_path, tables__top_n=4)).record.counts["truncation"][
        "user_cooccurrence"
    ] == {
        "entries": len(table.counts),
        "rows_cut": np.count_nonzero(table.largest_dropped),
        "mass_kept": table.counts.sum(),
        "mass": table.total.sum(),
    }


@needs_shared
@pytest.mark.parametrize(
    ("path", "names", "sizes"),
    [
        ("beauty", {"format": "sequences"}, (22_363, 12_101, 198_502)),
        ("scientific/Scientific.inter.json", {}, (8_317, 4_344, 58_492)),
        ("movielens", {"user": "userId", "item": "movieId"}, (671, 9_066, 100_004)),
        ("toys/train.csv.gz", {"time": "time"}, (19_412, 11_876, 128_773)),
        ("gowalla/events.parquet", {}, (29_858, 40_981, 1_027_370)),
        ("lastfm", {}, (929, 3_150, 1_268_385)),
    ],
)
def test_real_logs_build_as_they_are(spark, tmp_path, path, names, sizes):
    given = {f"interactions__{key}": value for key, value in (names | {"path": SHARED / "data" / path}).items()}
    counts = build_tables(spark, settings_for(tmp_path, **given)).record.counts
    assert (counts["users"], counts["items"], counts["events"] + counts["duplicate_rows"]) == sizes


def test_neighbors_refuses_tables_that_lack_the_head(spark, tmp_path):
    write_log(tmp_path / "log.parquet", rows_of(random_sequences()))
    build_tables(spark, settings_for(tmp_path))
    with pytest.raises(InputError, match=r"tables\.head_neighbors = true"):
        neighbors(spark, tmp_path / "out")
