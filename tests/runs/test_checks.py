"""The comparison of one night with the last, below Spark."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.arrays import Ragged
from cape_spark.catalog.trie import build_trie
from cape_spark.log.shards import Shard
from cape_spark.runs.checks import failed_checks
from cape_spark.runs.limits import check_sizes, pool_width
from cape_spark.runs.list_sample import LIST, LISTS, USERS, ListSample
from cape_spark.runs.record import Record
from cape_spark.runs.seen import remembering_old_events
from cape_spark.runs.survey import digest_of, last_events, newest_of
from cape_spark.settings.lists import RecommendSettings
from cape_spark.settings.log import InteractionSettings
from cape_spark.settings.runs import CheckSettings
from tests.runs.nights import DAY, START

NOW = datetime.fromtimestamp(START + DAY, UTC)
USUAL = {"events": 9000, "users": 3000, "items": 500, "lists": 3000, "recommendable_items": 450}
USUAL |= {"newest_event": START, "tables_newest_event": START, "pairing": {"random_items": 0.73}}


def sample(users=range(3000), first_item=1, last_event=START, recipe="usual"):
    lists = np.zeros(min(len(users), LISTS), LIST)
    lists["last_event"], lists["items"] = last_event, first_item + np.arange(10)
    return ListSample.of(recipe, np.array(users)[:USERS], lists)


def night(lists=None, is_partial=False, **counts):
    return Record(
        run_id="night",
        job="refresh",
        token="",
        started=NOW,
        definition="",
        settings={"recommend": {"users": "some" if is_partial else None}},
        inputs={},
        tables=["items", "recommendations"],
        counts=USUAL | counts,
        sample=lists or sample(),
    )


def failures(tonight, last, **checks):
    return failed_checks(tonight, last, last, CheckSettings(**checks), NOW)


@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize(
    ("counts", "lists", "setting", "accepting"),
    [
        ({"events": 7500}, None, "min_event_share", 0.8),
        ({"users": 1000}, None, "min_user_share", 0.3),
        ({"items": 300}, None, "min_item_share", 0.5),
        ({"recommendable_items": 30}, None, "min_item_share", 0),
        ({"popular_lists": 600}, None, "max_popular_rise", 0.3),
        ({"short_lists": 600}, None, "max_short_rise", 0.3),
        ({"newest_event": (START - DAY) * 1000}, None, "max_hours_back", 25),
        ({"tables_newest_event": START - 330 * DAY}, None, "max_tables_age_days", 365),
        ({"events_in_tables": 0.0}, None, "min_id_match", 0),
        ({"eligible_known": 1 / 600}, None, "min_id_match", 0),
        ({"pairing": {"random_items": 0.55}}, None, "max_pairing_drop", 0.1),
        ({}, sample(range(0, 12_000, 4)), "min_kept_users", 0.2),
        ({}, sample(first_item=9), "max_list_change", 0.9),
    ],
)
def test_each_failure_names_the_setting_that_accepts_it(counts, lists, setting, accepting, is_partial):
    tonight, last = night(lists, is_partial, **counts), night(None, is_partial)
    assert re.findall(r"checks\.(\w+)", " ".join(failures(tonight, last))) == [setting]
    assert not failures(tonight, last, **{setting: accepting})


def test_a_fall_in_the_listed_users_fails():
    tonight = night(sample(range(2)), True)
    tonight.counts["lists"] = 2
    assert failures(tonight, night(None, True)) == [
        "It has 2 lists, down from 3,000; a lower checks.min_user_share would accept that."
    ]


def test_a_new_index_is_held_to_the_last_nights_pairing_more_closely():
    tonight = night(pairing={"random_items": 0.66})
    assert not failures(tonight, night())
    tonight.inputs = {"weights": "same", "semantic_ids": "a quarter shuffled"}
    assert "66% of the time, down from 73%" in failures(tonight, night())[0]


@pytest.mark.parametrize("cause", [{"recipe": "retrained"}, {"last_event": START + 1}])
def test_lists_may_change_with_the_model_or_the_users_own_events(cause):
    assert not failures(night(sample(first_item=99, **cause)), night())


def shard_of(rows):
    return Shard.of(pa.table(list(map(list, zip(*rows, strict=True))), names=["user", "item", "time"]))


@pytest.mark.parametrize("ticks", [1, 1000])
@pytest.mark.parametrize(
    ("days", "expected"),
    [([], -100), ([28_000] * 9, -100), ([0], -100), ([-99, -30, 0], -99), ([0] * 4, 0), ([-95], -95)],
)
def test_stray_dates_do_not_move_the_newest_event(days, expected, ticks):
    rows = [(user, 1, START - (100 + user) * DAY) for user in range(100)]
    rows += [(user + 1, 2, START + day * DAY) for user, day in enumerate(days)]
    shard = shard_of([(user, item, time * ticks) for user, item, time in rows])
    assert newest_of(last_events(shard, NOW), 100) == (START + expected * DAY) * ticks


def test_the_digest_is_of_the_events_and_not_of_their_shards():
    rows = [(user, item, user + item) for user in range(4) for item in range(3)]
    whole = digest_of(shard_of(rows)) % 2**64
    assert whole == (digest_of(shard_of(rows[:6])) + digest_of(shard_of(rows[6:]))) % 2**64
    assert whole != digest_of(shard_of([(user, item + 1, time) for user, item, time in rows])) % 2**64


@pytest.mark.parametrize(
    ("condition", "seen"),
    [
        ("kind = 'buy' OR kind = 'a AND date'", None),
        ("event_time < '2024-01-01'", None),
        ("event_time > current_date() - 90", "true"),
        ("(`at` >= 17 and (kind = 'a' or kind = 'b')) AND dt > 20240101 -- recent", "(kind = 'a' or kind = 'b')"),
        ("price BETWEEN 1 AND 2 AND at BETWEEN 3 AND 4", "(price BETWEEN 1 AND 2) AND (at <= 4)"),
        ("datediff(now(), at) < 90 AND NOT refunded", "(NOT refunded)"),
    ],
)
def test_by_default_old_events_stay_seen(condition, seen):
    found = remembering_old_events(InteractionSettings(path="log", time="at", filter=condition)).seen_filter
    assert (found and found.replace("\n", "")) == seen


def test_a_filter_whose_times_cannot_be_taken_out_needs_a_seen_filter():
    mixed = {"path": "log", "filter": "kind = 'buy' AND event_time > '2024-01-01' OR kind = 'rent'"}
    with pytest.raises(InputError, match=r"interactions\.seen_filter"):
        remembering_old_events(InteractionSettings(**mixed))
    assert remembering_old_events(InteractionSettings(**mixed, seen_filter="true")).seen_filter == "true"


def test_sizes_that_would_exhaust_a_worker_are_refused():
    for alone in ({"history": 1000}, {"beam_width": 4096, "expansion": 4096, "top_k": 4096}):
        check_sizes(RecommendSettings(**alone))
    with pytest.raises(InputError, match=r"recommend\.history times"):
        check_sizes(RecommendSettings(history=1000, beam_width=4096))
    trie = build_trie(Ragged.from_lists([[1, 2]] * 100_000 + [[1, 3]]), np.ones(100_001, bool))
    with pytest.raises(InputError, match="100,000 items share one ID"):
        pool_width(RecommendSettings(), trie)
