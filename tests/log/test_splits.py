import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.arrays import PAD
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.ids import IdLookup
from cape_spark.log.moments import Clock
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import tie_order

ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 6), st.integers(0, 9), st.booleans(), st.booleans()), min_size=1
)
SETTINGS = RecommendSettings(history=3, exclude_seen=True)


def shard_of(rows):
    return Shard.of(
        pa.table(list(map(list, zip(*rows, strict=True))), names=["user", "item", "time", "counted", "seen"])
    )


def expected_requests(rows, split, role):
    """(user, history, seen, targets with whether each is a repeat), from the rules as written."""
    for user in sorted({row[0] for row in rows}):
        own = [row for row in rows if row[0] == user]
        events = sorted({(time, item) for _, item, time, _, _ in own}, key=lambda e: (e[0], tie_order(user, e[1])))
        counted, seen = (
            [event for event in events if any(row[flag] for row in own if (row[2], row[1]) == event)] for flag in (3, 4)
        )
        if role is None:
            periods = {99: []}
        elif split.name == "last-two":
            periods = {time: [item] for time, item in counted[::-1][Role.TEST - role :][:1]}
        else:
            periods, seconds = {}, round(3600 * split.refresh_hours) or 1
            for time, item in counted:
                if (time >= 5) + (time >= 8) == role:
                    periods.setdefault(time // seconds * seconds, []).append(item)
        for refresh, targets in periods.items():
            if history := [item for time, item in counted if time < refresh][-3:]:
                had, ever = ({item for time, item in kind if time < refresh} for kind in (seen, events))
                yield user, history, sorted(had), [(item, item in ever) for item in targets]


@given(
    ROWS,
    st.sampled_from([Split("last-two"), Split("time", 5, 8), Split("time", 5, 8, Clock(1), 3 / 3600)]),
    st.sampled_from([None, Role.VALIDATION, Role.TEST]),
    st.integers(1, 5),
)
def test_requests_see_only_what_came_before_the_last_refresh(rows, split, role, size):
    plan = RequestPlan(lambda: IdLookup.of(pa.array(range(7))), SETTINGS, split, role)
    chunks = list(plan.chunks(shard_of(rows), size)[0])
    found = [
        (
            user,
            [item for item in chunk.requests.history[row] if item != PAD],
            chunk.requests.seen.row(row).tolist(),
            [(item, is_repeat) for owner, item, is_repeat in zip(*chunk.targets, strict=True) if owner == row],
        )
        for chunk in chunks
        for row, user in enumerate(chunk.user_ids.to_pylist())
    ]
    assert found == list(expected_requests(rows, split, role))
    assert sum(len(set(chunk.users)) for chunk in chunks) == len({request[0] for request in found})


@pytest.mark.parametrize("ticks", [1, 1000, 10**9])
@pytest.mark.parametrize(
    ("zone", "hours", "moment", "refresh"),
    [
        ("UTC", 24, "2024-03-15 00:00", "2024-03-15 00:00"),
        ("Asia/Tokyo", 24, "2024-03-15 08:59", "2024-03-15 00:00"),
        ("Europe/London", 24, "2024-03-31 23:59", "2024-03-31 00:00"),
        ("Europe/London", 6, "2024-10-27 11:59", "2024-10-27 06:00"),
        ("America/Havana", 24, "2024-03-10 12:00", "2024-03-10 01:00"),  # a day with no midnight
    ],
)
def test_refreshes_are_counted_from_local_midnight(zone, hours, moment, refresh, ticks):
    moment, refresh = (int(pd.Timestamp(text, tz=zone).timestamp()) * ticks for text in (moment, refresh))
    assert Clock.of(moment, zone).last_refresh(np.array([moment]), hours).tolist() == [refresh]


def test_times_read_as_dates_unless_they_are_only_an_order():
    assert Clock.of(1312203360.0, "Europe/London").show(1312203360.0) == "2011-08-01 13:56:00 BST"
    assert Clock.of(250, "UTC").show(17) == "17"


@given(st.permutations(range(12)), st.booleans())
def test_a_basket_is_ordered_by_its_column_and_then_by_a_hash_whatever_the_ids_type(items, as_text):
    name = str if as_text else int
    columns = {"user": [name(7)] * 13, "item": [*map(name, items), name(11)], "time": [5] * 13}
    for order in (None, [*(item % 3 for item in items), 0]):
        shard = Shard.of(pa.table(columns | ({"order": order} if order else {})))
        first = {item: item % 3 * (item != 11) if order else 0 for item in items}
        expected = sorted(items, key=lambda item: (first[item], tie_order(7, item)))
        assert list(map(int, shard.item_ids.take(shard.items).to_pylist())) == expected != sorted(items)


@given(ROWS, st.sampled_from([Split("last-two"), Split("time", 5, 8)]))
def test_each_event_has_one_role_and_training_comes_first(rows, split):
    shard = shard_of(rows)
    marks = np.array([split.events(shard, role) for role in Role])
    assert (marks.sum(axis=0) == shard.counted).all()
    roles = shard.by_user(marks.argmax(axis=0), shard.counted)
    assert all((np.diff(roles.row(user)) >= 0).all() for user in range(roles.row_count))
