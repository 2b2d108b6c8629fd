from collections import Counter

import pandas as pd
import pytest

from cape_spark import InputError, build_tables, evaluate, load_settings, recommend, refresh
from tests.jobs import lists_of, random_sequences, read, settings_for, write_shop
from tests.shared_data import SHARED, needs_shared

SEQUENCES = random_sequences()
STOCK = {"big": range(44), "odd": range(1, 44, 2), "NA": range(30, 44), "": [41, 42]}
SEGMENTS = {user: [*STOCK, "closed"][user % 5] for user in SEQUENCES}


def save(file, rows, *columns):
    pd.DataFrame(rows, columns=columns).to_parquet(file)
    return file


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """Its softmax is over the legal codes, so a search that ignored the segment would give other scores."""
    folder = tmp_path_factory.mktemp("shop")
    stock = [(item, name or None) for name, items in STOCK.items() for item in items]
    given = write_shop(folder) | {
        "backbone__softmax": "legal",
        "recommend__users": save(folder / "users.parquet", SEGMENTS.items(), "user_id", "segment"),
        "recommend__eligible": save(folder / "stock.parquet", stock, "item_id", "segment"),
        "items__path": save(folder / "items.parquet", [(item, item % 3) for item in range(42)], "item_id", "shelf"),
        "tables__path": folder / "out",
    }
    build_tables(spark, settings_for(folder, **given))
    return lambda **changes: settings_for(folder, **given | changes)


def test_a_segments_lists_are_those_of_a_run_of_its_own(spark, shop, tmp_path):
    run = refresh(spark, shop(output__path=tmp_path, tables__events_per_task=150, recommend__users_per_task=9))
    lists, rows = lists_of(run), pd.DataFrame(read(run, "recommendations", "user_id", "rank"))
    assert set(lists) == {user for user, name in SEGMENTS.items() if name != "closed"}
    assert all(set(items) <= set(STOCK[SEGMENTS[user]]) for user, items in lists.items())
    assert "12 users get no list, as recommend.eligible has no known item in their segment" in repr(run)
    assert not run.record.is_partial

    users = [user for user, name in SEGMENTS.items() if name == "NA"]
    own = {
        "recommend__users": save(tmp_path / "users.parquet", users, "user_id"),
        "recommend__eligible": save(tmp_path / "stock.parquet", STOCK["NA"], "item_id"),
    }
    alone = recommend(spark, shop(output__path=tmp_path / "alone", **own))
    expected = pd.DataFrame(read(alone, "recommendations", "user_id", "rank"))
    pd.testing.assert_frame_equal(rows[rows.user_id.isin(users)].reset_index(drop=True), expected, atol=1e-4)
    popular = [row for row in read(run, "popular", "rank") if row.pop("segment") == "NA"]
    assert popular == read(alone, "popular")


@pytest.mark.parametrize("ranker", ["cape", "blend"])
def test_capped_lists_are_as_long_as_each_segment_allows(spark, shop, tmp_path, ranker):
    changes = {"recommend__max_per": "{shelf = 1}", "recommend__ranker": ranker, "recommend__beam_width": 5}
    run = refresh(spark, shop(output__path=tmp_path, **changes))
    for user, items in lists_of(run).items():
        assert max(Counter(item % 3 if item < 42 else item for item in items).values()) == 1
        left = set(STOCK[SEGMENTS[user]]) - set(SEQUENCES[user])
        assert set(items) <= left
        assert len(items) == len({item % 3 if item < 42 else item for item in left})
    assert "filler" in {row["source"] for row in read(run, "recommendations")}
    assert [row["rank"] for row in read(run, "popular") if row["segment"] == "big"] == [1, 2, 3, 4, 5]


def test_evaluate_measures_the_lists_that_the_rules_give(spark, shop, tmp_path):
    """The oracle is a night's run on the log less each user's last event. `last-two` counts without the last two."""
    rules = {"recommend__max_per": "{shelf = 1}", "recommend__exclude_seen": False, "recommend__top_k": 3}
    asked = {"evaluate__split": "last-two", "evaluate__methods": ["cape", "mmr"], "backbone__trained_on": "last-two"}
    run = evaluate(spark, shop(output__path=tmp_path / "measured", **rules, **asked))

    def log(name, held_out):
        rows = [(user, item, time) for user, items in SEQUENCES.items() for time, item in enumerate(items[:-held_out])]
        return {"interactions__path": save(tmp_path / name, rows, "user_id", "item_id", "timestamp")}

    night = rules | {"output__path": tmp_path, "tables__path": tmp_path, "checks__min_event_share": 0}
    build_tables(spark, shop(**night, **log("train.parquet", 2)))
    (weight,) = (row["weight"] for row in read(run, "tuning") if row["method"] == "cape" and row["chosen"])
    lists = lists_of(recommend(spark, shop(**night, **log("night.parquet", 1), recommend__weight=weight)))
    hits = [SEQUENCES[user][-1] in items for user, items in lists.items()]
    wanted = {"split": "test", "method": "cape", "segment": "all", "metric": "hit_rate", "k": 3}
    (row,) = (row for row in read(run, "metrics") if wanted.items() <= row.items())
    assert run.record.counts["test"]["targets"] == len(hits)
    assert row["value"] == pytest.approx(sum(hits) / len(hits))
    assert any(hits)


@pytest.mark.parametrize(
    ("rows", "message"), [([(1, "odd"), (1, "big")], "user 1 in several"), ([(1, "UK")], r"like \['UK'\], .* 'NA'")]
)
def test_segments_that_cannot_be_served_are_refused(spark, shop, tmp_path, rows, message):
    users = save(tmp_path / "users.parquet", rows, "user_id", "segment")
    with pytest.raises(InputError, match=message):
        recommend(spark, shop(output__path=tmp_path / "out", recommend__users=users))


def test_caps_need_the_items_table(tmp_path):
    given = {"recommend__max_per.shelf": 2, "recommend__ranker": "blend"}
    with pytest.raises(InputError, match=r"needs items\.path"):
        settings_for(tmp_path, **given).check_for_lists()


@needs_shared
def test_each_of_the_shops_countries_gets_full_lists_of_what_was_sold_there(spark, tmp_path):
    log = pd.read_parquet(SHARED / "data/retail/events.parquet").rename(columns={"country": "segment"})
    users, stock = log.drop_duplicates("user_id")[["user_id", "segment"]], log[["item_id", "segment"]].drop_duplicates()
    given = {"ranker": "blend", "exclude_seen": False, "users": users, "eligible": stock}
    settings = {"recommend": given, "output": {"path": tmp_path}, "cache": {"path": str(tmp_path)}}
    run = refresh(spark, load_settings(SHARED / "conf/retail.toml", settings))
    rows = pd.DataFrame(read(run, "recommendations")).merge(users)
    assert len(rows.merge(stock)) == len(rows) == users.segment.map(stock.segment.value_counts()).clip(upper=10).sum()
