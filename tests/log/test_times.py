"""Dates as digits, zones, filters on the time column, and stray times."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from cape_spark import InputError
from cape_spark.log.strays import Years
from tests.log.logs import CLOCK, HEADER, by_user

NOW = 1_700_000_000
MARCH_2 = datetime(2024, 3, 2, tzinfo=UTC).timestamp()


def log_of(*times):
    return HEADER + "".join(f"1,{item},{time}\n" for item, time in enumerate(times))


@pytest.mark.parametrize(
    ("usual", "strays"),
    [
        ([NOW, NOW - 3e8, NOW - 6e8], [0, -1, 5, 946_684_800 - 3e8, 4e9, NOW * 1000]),
        ([NOW * 1000, NOW * 1000 + 1], [NOW, 0, 0, 0, 4e12]),
        ([NOW * 10**9], [1]),
        ([NOW, CLOCK.timestamp() + 3600], [CLOCK.timestamp() + 3 * 86_400]),
        ([], [4e9]),
        ([-5, 0, 1, 2, 45_000], [NOW, 4e9]),
        ([0, 0], []),
        (np.arange(0, 5e9, 1e7), []),
    ],
)
def test_which_times_are_strays(usual, strays):
    years, places = Years.of(np.array([*usual, *strays], float), CLOCK)
    assert years.usual()[places].tolist() == [True] * len(usual) + [False] * len(strays)


def test_strays_are_bad_rows_by_the_whole_log_and_move_neither_end(load):
    files = {"a.csv": log_of(NOW, NOW + 1, NOW + 2, 0, 4_000_000_000), "b.csv": log_of(NOW * 1000)}
    with pytest.raises(InputError, match=r"3 of the log's 6 rows.*in milliseconds.*in seconds"):
        load(files)
    events = load(files, max_bad_share=0.5)
    assert by_user(events) == {"1": ["0", "1", "2"]}
    assert (events.counts.oldest, events.counts.newest, events.counts.bad_rows) == (NOW, NOW + 2, 3)


def test_dates_as_digits(load):
    digits = [20240302, 202403020001, 20240302000203, 20240302000203500]
    log = pa.table({"user_id": [1] * 4, "item_id": range(4), "timestamp": digits})
    assert by_user(load(log, "log.parquet"), "times") == {1: [MARCH_2 + late for late in (0, 60, 123, 123.5)]}
    with pytest.raises(InputError, match='time_format to "ddMMyyyy"'):
        load(log_of(2032024, 28022024))
    assert by_user(load(log_of(2032024, 28022024), time_format="ddMMyyyy")) == {"1": ["1", "0"]}


def test_nanoseconds_with_no_zone_are_in_the_logs(load):
    times = pa.array([datetime(2024, 3, 2, 9), datetime(2024, 3, 3, 1)], pa.timestamp("ns"))
    log = pa.table({"user_id": [1, 1], "item_id": [1, 2], "timestamp": times})
    events = load(log, "log.parquet", time_zone="Asia/Tokyo", filter="timestamp < '2024-03-03'")
    assert by_user(events, "times") == {1: [MARCH_2 * 10**9]}

    rows = pa.StructArray.from_arrays([log["item_id"].chunk(0), times], ["item", "at (local)"])
    for nested in (
        {"user_id": [1, 1], "event": rows},
        {"user_id": [1], "event": pa.ListArray.from_arrays([0, 2], rows)},
    ):
        names = {"item": "event.item", "time": "event.at (local)"}
        events = load(pa.table(nested), "log.parquet", time_zone="Asia/Tokyo", **names)
        assert by_user(events, "times")[1][0] == MARCH_2 * 10**9


def test_a_filter_compares_the_time_column_as_a_time(load):
    assert by_user(load(log_of("12/25/2022", "1/5/2023"), filter="timestamp >= '2023-01-01'")) == {"1": ["1"]}
    both = f"timestamp >= '2023-01-01' AND timestamp < {NOW + 1}"
    assert by_user(load(log_of(NOW - 10**8, NOW, NOW + 1.5), filter=both)) == {"1": ["1"]}
