"""A row's shape, ids and missing values, encodings and layouts."""

import json

import pyarrow as pa
import pytest
from pydantic import TypeAdapter

from cape_spark import InputError
from cape_spark.log.pins import LogPin, pin_log
from tests.jobs import settings_for
from tests.log.logs import CLEAN, HEADER, SEQUENCES, by_user

TITLED = "user_id,title,item_id,timestamp\n"
EVENTS = [dict(zip(HEADER.strip().split(","), row.split(","), strict=True)) for row in CLEAN.splitlines()[1:]]
JSON_LINES = "\r\n".join(json.dumps(event, ensure_ascii=False) for event in EVENTS)


def test_long_and_short_rows_are_bad_whatever_a_filter_makes_of_them(load):
    text = "user_id,item_id,timestamp,stars\nann,1,10,5\nann,2,3,20,4\nbob,3,30,5\nbob,4,4"
    with pytest.raises(InputError, match=r"2 of the log's 4 rows.*fewer fields.*log\.csv at ann,2,3,20,4"):
        load(text, filter="stars = 5")
    events = load(text, max_bad_share=0.5)
    assert (by_user(events), events.counts.bad_rows) == ({"ann": ["1"], "bob": ["3"]}, 2)


def test_stray_quotes_swallow_no_rows(load):
    text = 'user_id,item_id,timestamp,title\nann,1,10,"Open\nann,2,20,Plain\nbob,3,30,12"\nbob,4,40,Plain\n'
    assert by_user(load(text)) == {"ann": ["1", "2"], "bob": ["3", "4"]}
    with pytest.raises(InputError, match=r"3 of the log's 5 rows.*ann,1,10,Open"):
        load(text + 'cy,5,50,"Good, cheap,\nsmall, light, and, yes,\nred"\n')


def test_backslash_quotes_are_refused_with_the_setting_that_reads_them(load):
    text = TITLED + 'ann,"A 9\\", round tin",1,10\n'
    with pytest.raises(InputError, match=r"options\.escape"):
        load(text)
    assert by_user(load(text, options__escape="\\")) == {"ann": ["1"]}


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("log.csv", CLEAN.encode("cp1252"), {"options__encoding": "windows-1252"}),
        ("log.tsv", CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), {"options__encoding": "utf-16"}),
        ("log.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
        ("log.csv", HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"), {}),
        ("log.csv", CLEAN.replace("\n", ",a note\n").replace("30,a note", "30,a\0note"), {}),
        ("log.dat", CLEAN.replace(",", "::"), {"format": "csv"}),
        ("log.inter", CLEAN.replace(HEADER, "user_id:token,item_id:token,timestamp:float\n").replace(",", "\t"), {}),
        ("log.json", "\ufeff" + json.dumps(EVENTS, indent=1), {}),
        ("log.jsonl", JSON_LINES.encode("utf-16"), {"options__encoding": "utf-16"}),
        ("log.jsonl", JSON_LINES.encode("latin-1"), {"options__encoding": "latin-1"}),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("log") else "",
)
def test_other_encodings_and_layouts_read_as_a_clean_file(load, spark, name, content, options):
    if name.endswith(".zst") and spark.version < "4.1":
        pytest.skip("needs Hadoop's native library before Spark 4.1")
    assert by_user(load(content, name, **options)) == SEQUENCES


def test_whole_floats_are_the_ids_that_they_were(load):
    text = HEADER + "501.0,1.10,1\n501,1.000,2\n"
    assert by_user(load(text)) == {"501": ["1.10", "1.000"]}
    floats = pa.table({"user_id": [501.0, float("nan"), 2.0**53, 0.5], "item_id": [1.0] * 4, "timestamp": [1] * 4})
    events = load(floats, "log.parquet", max_bad_share=0.8)
    assert (by_user(events), events.counts.bad_rows) == ({501: [1]}, 3)


def test_numbers_that_a_spreadsheet_rounded_are_refused(load):
    with pytest.raises(InputError, match=r"2 of.*lost their last digits.*4\.00638E\+12"):
        load(HEADER + "1,4.00638E+12,1700000000000\n1,2,1.7E+12\n1,1E5,1700000000000\n")


def test_guests_are_bad_rows_until_the_suggested_filter_leaves_them_out(load):
    text = CLEAN + "".join(f"{word},1,40\n" for word in ("NA", "NULL", "\\N", "nan", ""))
    with pytest.raises(InputError, match=r'5 of the log.s 8 rows.*guests, add "user_id IS NOT NULL"'):
        load(text)
    assert by_user(load(text, filter="user_id IS NOT NULL")) == SEQUENCES


def test_filters_take_null_words_for_missing_unless_they_quote_them(load):
    text = "user_id;item_id;timestamp;stars;country\n1;a;1;4,5;NA\n1;b;2;NULL;NA\n1;c;3;10;FR\n1;d;4;2.5;NA\n"
    assert by_user(load(text, filter="stars >= 4 AND country = 'NA'")) == {"1": ["a"]}
    with pytest.raises(InputError, match=r"stars with a number.*'unrated'"):
        load(text + "1;e;5;unrated;FR\n", filter="stars >= 4")


def test_logs_with_no_times_keep_their_files_order_and_repeats(load, spark, tmp_path):
    expected = {"1": ["9", "3", "9"], "2": ["5", "4"]}
    pairs = "1 9\n2 5\n1 3\n1 9\n2 4\n"
    assert by_user(load("1 9 3 9 \r\n\r\n3\r\n2\t5  4", "log.txt", format="sequences")) == expected
    assert by_user(load("user item\n" + pairs, "log.txt", format="sequences")) == expected
    assert by_user(load(pairs, "log.txt", format="csv", columns=["user_id", "item_id"])) == expected
    with pytest.raises(InputError, match='format = "sequences"'):
        load("1 9 3 9\n2 5 4 1\n", "log.txt", format="csv", columns=["user_id", "item_id", "timestamp"])
    with pytest.raises(InputError, match=r"a\.csv and b\.csv are two"):
        load({"a.csv": CLEAN, "b.csv": CLEAN}, time="")
    timeless = settings_for(tmp_path, interactions__path=tmp_path / "log.txt", interactions__format="csv")
    assert not pin_log(spark, timeless.interactions.model_copy(update={"time": ""})).has_times


def test_a_file_that_spark_splits_keeps_its_order(load, spark):
    items = [str(item * 7 % 500) for item in range(500)]
    spark.conf.set("spark.sql.files.maxPartitionBytes", 700)
    try:
        assert by_user(load("user_id,item_id\n" + "".join(f"1,{item}\n" for item in items), time="")) == {"1": items}
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_a_stored_pin_of_the_first_format_still_tells_whether_it_has_times():
    stored = {"source": "file:/log", "files": [["file:/log/a", 1, 2]], "version": None, "table_id": None}
    pins = [TypeAdapter(LogPin).validate_python(stored | {"format": name}) for name in ("csv", "sequences")]
    assert [pin.has_times for pin in pins] == [True, False]


def test_order_sorts_simultaneous_events_as_numbers(load):
    text = "user_id,item_id,timestamp,line\n1,c,5,10\n1,a,5,9\n1,d,6,1\n1,b,5,9.5\n"
    assert by_user(load(text, order="line")) == {"1": ["a", "b", "c", "d"]}
    assert by_user(load(text, order="line", time="", filter="item_id <> 'b'")) == {"1": ["d", "a", "c"]}
    with pytest.raises(InputError, match=r"no number for their order.*first.*interactions\.order"):
        load(text + "1,e,7,first\n", order="line")


def test_nested_columns_and_arrays(load):
    sessions = [
        {"who": {"id": 1}, "events": [{"sku": 8, "at": 2, "kind": "buy"}, {"sku": 9, "at": 1, "kind": "buy"}]},
        {"who": {"id": 2}, "events": []},
        {"who": {"id": 3}, "events": [{"sku": 7, "at": 1, "kind": "view"}, {"sku": 6, "at": 3, "kind": "buy"}]},
    ]
    names = {"user": "who.id", "item": "events.sku", "time": "events.at"}
    lines = "\n".join(map(json.dumps, sessions))
    assert by_user(load(lines, "log.jsonl", filter="events.kind = 'buy'", **names)) == {1: [9, 8], 3: [6]}
    side_by_side = pa.table({"user_id": [1, 2], "item_id": [[5, 6], [7, 8]], "timestamp": [[2, 1], [3]]})
    events = load(side_by_side, "log.parquet", max_bad_share=0.3)
    assert (by_user(events), events.counts.bad_rows) == ({1: [6, 5], 2: [7]}, 1)
    with pytest.raises(InputError, match="separate arrays"):
        load('{"user_id": 1, "a": [{"i": 1}], "b": [{"t": 1}]}', "log.jsonl", item="a.i", time="b.t")
