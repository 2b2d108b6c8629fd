"""`evaluate` on a shop's log, with baskets and new items, against what `refresh` serves."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cape_spark import InputError, build_tables, evaluate, load_settings, recommend, refresh
from tests.jobs import lists_of, overrides_for, read, write_log
from tests.report.test_page import Page
from tests.tiny_backbone import write_backbone

DAY, START, ITEMS = 86_400, 1_704_067_200, 120  # 2024-01-01
VALIDATION, TEST = START + 24 * DAY, START + 32 * DAY
NEW = ITEMS  # it first sells a day before the test split, and has no semantic ID
COLUMNS = ["user_id", "item_id", "timestamp"]


def shop_log(seed=0, users=300):
    """Baskets from a user's favourite range of ids, scanned a minute apart."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        for day in rng.choice(40, 4, replace=False):
            basket = set(user % 6 * 20 + (20 * rng.random(5) ** 2).astype(int))
            basket |= {NEW} if user % 6 == 0 and START + day * DAY >= TEST - DAY else set()
            opened = START + day * DAY + 36_000
            rows += [(user, item, opened + 60 * line) for line, item in enumerate(rng.permutation(list(basket)))]
    return pd.DataFrame(rows, columns=COLUMNS)


LOG = shop_log()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    backbone = write_backbone(tmp_path_factory.mktemp("model"), range(ITEMS))
    return {"backbone__path": backbone.path, "backbone__semantic_ids": backbone.semantic_ids, "checks__pairing": False}


def settings_for(folder, log, *configs, **given):
    write_log(folder / "log.parquet", log[COLUMNS].to_numpy().tolist())
    usual = {
        "recommend__exclude_seen": False,
        "recommend__beam_width": 10,
        "recommend__expansion": 10,
        "evaluate__validation_start": VALIDATION,
        "evaluate__test_start": TEST,
    }
    return load_settings(*configs, overrides=overrides_for(folder, **usual | given))


def hit_rates(run, k=10):
    rows = [row for row in read(run, "metrics") if (row["split"], row["metric"], row["k"]) == ("test", "hit_rate", k)]
    return {(row["method"], row["segment"]): row for row in rows if row["segment"] in ("all", "head", "tail")}


@pytest.fixture(scope="module")
def with_model(spark, model, tmp_path_factory):
    return evaluate(spark, settings_for(tmp_path_factory.mktemp("evaluate"), LOG, **model))


@pytest.fixture(scope="module")
def without_model(spark, tmp_path_factory):
    return evaluate(spark, settings_for(tmp_path_factory.mktemp("evaluate"), LOG, recommend__ranker="blend"))


def test_renaming_items_and_tying_times_within_a_day_change_no_metric_beyond_its_noise(spark, without_model, tmp_path):
    names = np.random.default_rng(1).permutation(ITEMS + 1)
    changed = LOG.assign(item_id=names[LOG.item_id], timestamp=LOG.timestamp // DAY * DAY)
    found = hit_rates(evaluate(spark, settings_for(tmp_path, changed, recommend__ranker="blend")))
    for (method, segment), row in hit_rates(without_model).items():
        if segment == "all" or method != "blend":  # its tuning trades the head for the tail, either way
            margin = 0.75 * (row["high"] - row["low"])  # of the difference between two such figures
            assert found[method, segment]["value"] == pytest.approx(row["value"], abs=margin), (method, segment)


def test_one_user_and_one_day_make_one_request(with_model):
    held_out = LOG[LOG.timestamp >= TEST].assign(day=lambda rows: rows.timestamp // DAY)
    asked = held_out[held_out.day > LOG.groupby("user_id").timestamp.min()[held_out.user_id].to_numpy() // DAY]
    counts = with_model.record.counts["test"]
    assert (counts["requests"], counts["targets"]) == (asked.groupby(["user_id", "day"]).ngroups, len(asked))
    assert any("test from 2024-02-02 00:00:00 UTC" in text for text in report_of(with_model).texts)


def test_evaluates_lists_are_refreshs_on_the_log_cut_at_that_moment(spark, model, with_model, tmp_path):
    """On the test split's first day each user buys the first five items of the served list, a minute apart."""
    before, lists = LOG[LOG.timestamp < TEST], {}
    for method in ("cape", "blend"):
        tuned = Path(with_model.folder.path, f"tuned-{method}.toml")
        lists[method] = lists_of(refresh(spark, settings_for(tmp_path / method, before, tuned, **model)))
    bought = [
        (user, item, TEST + 60 * place)
        for user in lists["cape"]
        for place, item in enumerate(lists["cape" if user % 2 else "blend"][user][:5])
    ]
    log = pd.concat([before, pd.DataFrame(bought, columns=COLUMNS)])
    rates = hit_rates(evaluate(spark, settings_for(tmp_path, log, **model)), k=5)
    for method, served in lists.items():
        hits = [item in served[user][:5] for user, item, _ in bought]
        assert rates[method, "all"]["value"] == pytest.approx(np.mean(hits), abs=1e-9)
        assert np.mean(hits) >= 0.5


def report_of(run):
    return Page(Path(run.folder.path, "report.html").read_text())


def test_the_verdict_opens_summary_and_report_and_says_that_a_random_backbone_adds_nothing(with_model):
    headline, *reasons = with_model.record.summary[:5]
    rates, texts = hit_rates(with_model), report_of(with_model).texts
    assert rates["blend", "all"]["low"] > rates["cape", "all"]["high"]
    assert rates["buy-again", "all"]["low"] > rates["best-sellers", "all"]["high"]
    assert {headline.removesuffix("."), *reasons} <= set(texts)
    assert any("The backbone adds nothing over counts" in reason for reason in reasons)
    assert reasons[-1].startswith("To serve blend-alone: cape refresh ")
    assert reasons[-1].endswith("/tuned-blend-alone.toml")


def test_a_fitted_blend_lists_an_item_with_no_semantic_id_from_its_first_night(spark, model, with_model, tmp_path):
    tuned = Path(with_model.folder.path, "tuned-blend.toml")
    first_day = [(user, item, TEST - 60) for user in range(0, 300, 12) for item in (NEW, 0, 1, 2)]
    log = pd.concat([LOG[LOG.timestamp < TEST], pd.DataFrame(first_day, columns=COLUMNS)])
    settings = settings_for(tmp_path, log, tuned, **model, recommend__top_k=20)
    build_tables(spark, settings)
    listed = [row for row in read(recommend(spark, settings), "recommendations") if row["item_id"] == NEW]
    assert {row["log_prob"] for row in listed} == {None}
    assert len({row["user_id"] for row in listed} - set(log.user_id[log.item_id == NEW])) >= 5


def test_with_no_backbone_the_fallback_is_recent_best_sellers(spark, without_model, tmp_path):
    old = [(1000 + user, 7, START) for user in range(400)]
    fresh = [(2000 + user, 9, START + 41 * DAY) for user in range(150)]
    log = pd.concat([LOG, pd.DataFrame(old + fresh, columns=COLUMNS)])
    run = refresh(spark, settings_for(tmp_path, log, Path(without_model.folder.path, "tuned.toml")))
    assert (read(run, "items")[0]["item_id"], read(run, "popular")[0]["item_id"]) == (7, 9)
    assert {len(set(items)) for items in lists_of(run).values()} == {10}
    assert "diagnosis" not in without_model.record.tables


def test_the_jobs_import_no_torch():
    jobs = "cape_spark.evaluating.job, cape_spark.recommending.job, cape_spark.ranking.rankers.blend"
    assert (
        subprocess.run([sys.executable, "-c", f"import sys, {jobs}; sys.exit('torch' in sys.modules)"]).returncode == 0
    )


def test_a_fitted_file_is_refused_where_it_does_not_belong(spark, model, with_model, tmp_path):
    tuned = Path(with_model.folder.path, "tuned-blend.toml")
    (tmp_path / "cut.json").write_text(Path(tomllib.loads(tuned.read_text())["recommend"]["fitted"]).read_text()[:-9])
    for given, message in [
        ({}, "fitted with a backbone"),
        (model | {"recommend__exclude_seen": True}, "the other recommend.exclude_seen"),
        (model | {"recommend__fitted": tmp_path / "cut.json"}, "is damaged"),
        (model | {"recommend__fitted": tmp_path / "none.json"}, "no fitted file"),
    ]:
        with pytest.raises(InputError, match=message):
            refresh(spark, settings_for(tmp_path, LOG, tuned, **given))


def test_recommend_names_the_setting_that_its_tables_lack(spark, tmp_path):
    build_tables(spark, settings_for(tmp_path, LOG, tables__head_neighbors=True))
    with pytest.raises(InputError, match=r"tables\.timing = true"):
        recommend(spark, settings_for(tmp_path, LOG, recommend__ranker="blend"))
