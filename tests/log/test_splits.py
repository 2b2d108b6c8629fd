import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.arrays import PAD
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.ids import IdLookup
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.settings.lists import RecommendSettings

ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 6), st.integers(0, 9), st.booleans(), st.booleans()), min_size=1
)
SETTINGS = RecommendSettings(history=3, exclude_seen=True)


def shard_of(rows):
    return Shard.of(
        pa.table(list(map(list, zip(*rows, strict=True))), names=["user", "item", "time", "counted", "seen"])
    )


def expected_requests(rows, split, role):
    """(user, history, seen, target, is_repeat), from the rules as written."""
    for user in sorted({row[0] for row in rows}):
        own = [row for row in rows if row[0] == user]
        events = sorted({(time, item) for _, item, time, _, _ in own})
        counted, seen = (
            [event for event in events if any(row[flag] for row in own if (row[2], row[1]) == event)] for flag in (3, 4)
        )
        if role is None:
            targets = [(99, PAD)]
        elif split.name == "last-two":
            targets = counted[::-1][Role.TEST - role :][:1]
        else:
            targets = [event for event in counted if (event[0] >= 5) + (event[0] >= 8) == role]
        for target in targets:
            if history := [item for time, item in counted if (time, item) < target][-3:]:
                had = sorted({item for time, item in seen if (time, item) < target})
                yield user, history, had, target[1], any(event < target and event[1] == target[1] for event in events)


@given(
    ROWS,
    st.sampled_from([Split("last-two"), Split("time", 5, 8)]),
    st.sampled_from([None, Role.VALIDATION, Role.TEST]),
    st.integers(1, 5),
)
def test_requests_see_only_what_came_before_them(rows, split, role, size):
    plan = RequestPlan(lambda: IdLookup.of(pa.array(range(7))), SETTINGS, split, role)
    chunks = list(plan.chunks(shard_of(rows), size)[0])
    found = [
        (
            user,
            [item for item in chunk.requests.history[row] if item != PAD],
            chunk.requests.seen.row(row).tolist(),
            chunk.targets[row],
            chunk.is_repeat[row],
        )
        for chunk in chunks
        for row, user in enumerate(chunk.user_ids.to_pylist())
    ]
    assert found == list(expected_requests(rows, split, role))
    assert sum(len(set(chunk.users)) for chunk in chunks) == len({request[0] for request in found})


@given(ROWS, st.sampled_from([Split("last-two"), Split("time", 5, 8)]))
def test_each_event_has_one_role_and_training_comes_first(rows, split):
    shard = shard_of(rows)
    marks = np.array([split.events(shard, role) for role in Role])
    assert (marks.sum(axis=0) == shard.counted).all()
    roles = shard.by_user(marks.argmax(axis=0), shard.counted)
    assert all((np.diff(roles.row(user)) >= 0).all() for user in range(roles.row_count))
