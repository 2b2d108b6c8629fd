from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError
from cape_spark.log import events
from tests.log.logs import by_user

USERS, ITEMS, TIMES = np.random.default_rng(0).integers(1, 50, size=(3, 400))
MICROS = 1_700_000_000_000_000 + 1000 * 1001 * TIMES
LOG = {"user_id": USERS, "item_id": ITEMS, "timestamp": MICROS // 10**6}


@pytest.fixture
def reads(monkeypatch):
    """Whether each shuffle of a log read it directly."""
    found, shuffle = [], events._shuffle_rows

    def watched(log, *others):
        found.append(log.frame.columns == ["id"])
        return shuffle(log, *others)

    monkeypatch.setattr(events, "_shuffle_rows", watched)
    monkeypatch.setattr("cape_spark.log.direct._TASK_BYTES", (20_000, 30_000))
    return found


def contents(read):
    return read.counts.events, read.counts.bad_rows, by_user(read), by_user(read, "times")


@pytest.mark.parametrize(
    ("columns", "written"),
    [
        ({}, {}),
        ({"user_id": USERS.astype(np.int8), "item_id": ITEMS.astype(np.uint32) + 2**31}, {}),
        ({"item_id": pa.array(ITEMS, mask=ITEMS == 7), "timestamp": (MICROS // 10**6).astype(np.int32)}, {}),
        ({"timestamp": pa.array(MICROS, pa.timestamp("us", "Asia/Tokyo"))}, {}),
        ({"timestamp": pa.array(MICROS // 1000, pa.timestamp("ms"))}, {}),
        ({"timestamp": pa.array(MICROS * 1000 + 1, pa.timestamp("ns", "UTC"))}, {}),
        ({"timestamp": pa.array(MICROS, pa.timestamp("us", "UTC"))}, {"use_deprecated_int96_timestamps": True}),
    ],
)
def test_arrow_reads_the_events_that_spark_does(load, reads, tmp_path, columns, written):
    (folder := tmp_path / "a log").mkdir()
    for number, rows in enumerate((slice(300), slice(300, 400), slice(0))):
        pq.write_table(pa.table(LOG | columns)[rows], folder / f"{number}.parquet", row_group_size=3, **written)
    direct = load(folder, max_bad_share=0.5)
    assert contents(direct) == contents(load(folder, max_bad_share=0.5, options__mergeSchema="false"))
    assert reads == [True, False]


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({}, {"filter": "item_id > 3"}),
        ({"item_id": ITEMS.astype(str)}, {}),
        ({"timestamp": 20240100 + TIMES % 28 + 1}, {}),
        ({"timestamp": [datetime(2024, 1, 1)] * 400}, {"time_zone": "Asia/Tokyo"}),
        ({"timestamp": [datetime(2024, 1, 1, tzinfo=UTC).date()] * 400}, {}),
    ],
)
def test_spark_reads_what_it_must_filter_or_convert(load, reads, columns, settings):
    load(pa.table(LOG | columns), "log.parquet", **settings)
    assert reads == [False]


def test_spark_takes_over_where_arrow_fails_and_says_what_is_wrong(load, reads, tmp_path):
    (folder := tmp_path / "log").mkdir()
    for number in range(2):
        pq.write_table(pa.table(LOG), folder / f"{number}.parquet")
    with (folder / "1.parquet").open("r+b") as file:
        file.seek(pq.read_metadata(folder / "1.parquet").row_group(0).column(1).dictionary_page_offset)
        file.write(b"\xff" * 20)
    with pytest.raises(InputError, match=r"Cannot read the log.*1\.parquet"):
        load(folder)
    assert reads == [True, False]
