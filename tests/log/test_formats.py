import gzip
import json
import re
import time
from datetime import UTC, date, datetime

import pandas as pd
import pytest

from cape_spark import InputError
from cape_spark.log.formats.reading import read_log, reads_clock
from cape_spark.log.pins import check_unchanged, pin_log
from cape_spark.log.shards import Role
from tests.jobs import settings_for, write_log
from tests.log.logs import CLEAN, CLOCK, SEQUENCES, by_user
from tests.shared_data import SHARED, needs_shared


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("user_id,item_id,timestamp", " User ID ,ItemId,TIMESTAMP"),
        "Export of March\nmade by, the shop\n\n" + CLEAN.replace("\nbob", "\n\n,,\nbob") + "\n\n",
        '\ufeff"user_id","item_id","timestamp"\n"ann","007","30"\n"ann","7","10"\n"bob","é","20"',
        'note,user_id,item_id,timestamp\n"a ""big"", red\none",ann,007,30\n,ann,7,10\nx,bob,é,20\n',
        CLEAN + "ann,7,10\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(load, text):
    assert by_user(load(text)) == SEQUENCES


def test_compressed_headerless_and_otherwise_encoded_files(load):
    assert by_user(load(gzip.compress(CLEAN.replace(",", "\t").encode()), "log.tsv.gz")) == SEQUENCES
    assert by_user(load(CLEAN.partition("\n")[2], columns=["user_id", "item_id", "timestamp"])) == SEQUENCES
    assert by_user(load(CLEAN.encode("latin-1"), options__encoding="ISO-8859-1")) == SEQUENCES


def test_json_lines_keep_their_ids_types(load):
    lines = [
        {"user_id": "ann", "item_id": 2**53 + 1, "timestamp": 2.5},
        {"user_id": "ann", "item_id": -1, "timestamp": 2},
    ]
    assert by_user(load("\n".join(map(json.dumps, lines)), "log.jsonl")) == {"ann": [-1, 2**53 + 1]}


def test_a_partitioned_folder_keeps_ids_as_written_whatever_its_name(load, tmp_path):
    folder = tmp_path / "log [march]"
    for item, moment in (("007", 2), ("7", 1)):
        write_log(folder / f"item_id={item}/part.parquet", [(1, moment)], ["user_id", "timestamp"])
    (folder / "README.txt").write_text("about")
    assert by_user(load(folder)) == {1: ["7", "007"]}


def test_times_in_the_usual_spellings_whatever_the_machines_zone(load, spark):
    spellings = [
        "2024-03-15 14:05:00",
        "2024-03-15T14:05:00Z",
        "2024-03-15T15:05:00.000+01:00",
        "2024-03-15 14:05:00 UTC",
        "2024-03-15 10:05:00 America/New_York",
        "2024-03-15 23:05:00 Asia/Tokyo",
        "2024-03-15 2:05 PM",
        "2024/03/15 14:05",
        "15.03.2024 14:05:00",
        "15/3/2024 2:05:00 PM",
        "15-Mar-2024 14:05",
        "15 March 2024 14:05",
        "Mar 15, 2024 2:05 PM",
        "March 15, 2024 14:05",
    ]
    text = "user_id;item_id;timestamp\n" + "".join(f"{spelling};1;{spelling}\n" for spelling in spellings)
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        times = by_user(load(text), "times")
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert times == {spelling: [datetime(2024, 3, 15, 14, 5, tzinfo=UTC).timestamp()] for spelling in spellings}


def test_typed_times_and_nanoseconds_keep_their_order(load, tmp_path):
    later, earlier = 1_700_000_000_000_000_001, 1_700_000_000_000_000_000
    for times in (
        [date(2024, 2, 1), date(2024, 1, 2)],
        [datetime(2024, 1, 1, 0, 0, 0, 2), datetime(2024, 1, 1, 0, 0, 0, 1)],
    ):
        assert by_user(load(write_log(tmp_path / "log.parquet", zip([1, 1], [5, 6], times, strict=True)))) == {
            1: [6, 5]
        }
    pd.DataFrame({"user_id": 1, "item_id": [5, 6], "timestamp": pd.to_datetime([later, earlier])}).to_parquet(
        tmp_path / "ns.parquet"
    )
    assert by_user(load(tmp_path / "ns.parquet", filter="year(event_time) = 2023")) == {1: [6, 5]}
    assert by_user(load(f"user_id,item_id,timestamp\n1,5,{later}\n1,6,{earlier}\n")) == {"1": ["6", "5"]}


def test_an_ambiguous_day_and_month_needs_the_setting(load):
    text = "user_id,item_id,timestamp\n1,a,01/02/2024\n1,b,02/01/2024\n"
    with pytest.raises(InputError, match=r"01/02/2024.*interactions\.time_format"):
        load(text)
    assert by_user(load(text, time_format="dd/MM/yyyy")) == {"1": ["b", "a"]}
    assert by_user(load(text + "1,c,02/13/2024\n")) == {"1": ["a", "b", "c"]}


def test_one_filter_picks_what_counts_and_another_what_is_seen(load):
    text = "user_id,item_id,timestamp,Event Kind,stars\n"
    text += "1,old,2023-01-01,buy,5\n1,low,2024-03-01,view,3\n1,new,2024-03-02,view,3.5\n"
    events = load(text, filter="stars > 3 AND event_time > current_date() - 90", seen_filter="event_kind = 'buy'")
    assert (by_user(events), by_user(events, mask="seen")) == ({"1": ["new"]}, {"1": ["old"]})


def test_only_a_real_call_reads_the_clock(tmp_path):
    assert reads_clock(settings_for(tmp_path, interactions__filter="t > NOW( )").interactions)
    assert not reads_clock(
        settings_for(tmp_path, interactions__filter="page = 'now()' AND unix_timestamp(t) > 5").interactions
    )


def test_bad_rows_stop_the_run_unless_a_share_is_allowed(load):
    text = CLEAN + ",9,40\ncy,9,soon\n"
    with pytest.raises(InputError, match=r"2 of the log's 5 rows.*soon.*max_bad_share"):
        load(text)
    with pytest.raises(InputError, match="2 of the log's 4 rows"):
        load(text, filter="user_id <> 'bob' AND timestamp > 0", max_bad_share=0.45)
    events = load(text, max_bad_share=0.4)
    assert (by_user(events), events.counts.bad_rows) == (SEQUENCES, 2)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("log.csv", "", {}, "is empty"),
        ("log.csv", "user_id,item_id,timestamp\n", {}, "no events"),
        ("log.csv", CLEAN, {"filter": "user_id = 'cy'"}, "No event passes"),
        ("log.csv", CLEAN, {"filter": "kind = 1"}, "interactions.filter.*kind"),
        ("log.csv", CLEAN, {"filter": "user_id ="}, "interactions.filter"),
        ("log.csv", CLEAN, {"user": "who"}, "no column 'who'.*user_id, item_id"),
        ("log.csv", CLEAN, {"time_format": "QQQQQQ"}, "QQQQQQ"),
        ("log.csv", CLEAN.encode("latin-1"), {}, "not in UTF-8"),
        ("log.csv", CLEAN.encode("utf-16"), {}, "options.encoding"),
        ("log.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "Cannot read the log"),
        ("log.parquet", CLEAN, {}, "Cannot read the log"),
        ("log.csv.zip", CLEAN, {}, "zip archive"),
        ("log.csv", b"PK\3\4\0", {}, "zip archive"),
        ("log.csv", CLEAN, {"options__encoding": "klingon"}, "not an encoding"),
        ("log.csv", "user_id,item_id\n1,2", {}, 'interactions.time = ""'),
        ("log.csv", CLEAN, {"filter": "event_time < '2024-01-01'"}, "only an order"),
        ("log.json", '{"1": [2, 3]}', {}, 'format = "sequences"'),
        ("log.jsonl", '{"user_id": 1}{"user_id": 2}', {}, "several JSON objects"),
        pytest.param(
            "log.jsonl",
            '{"a": "}{"}\n' * 9 + '{"a": 1}\n' * 9000 + '{"a": 1}{"a": 2}',
            {},
            "several JSON",
            id="joined late",
        ),
        ("log.jsonl", '{"user_id": 1}\n{"user_id": 2}', {"options__multiLine": "true"}, "Remove.*multiLine"),
        ("log.dat", CLEAN, {}, "interactions.format"),
        ("log.jsonl", '{"user_id": 1.5, "item_id": 1, "timestamp": 1}', {}, "whole numbers or text"),
        ("log.jsonl", '{"user_id": 1, "item_id": 1, "timestamp": 1}\n// note', {}, "1 of the log's 2 rows.*// note"),
        ("log.inter.json", '{"1": [2], "1": [3]}', {}, "'1' twice"),
        ("log.inter.json", '{"1": [2, null]}', {}, "1 of the log's 2 rows"),
        ("log.inter.json", "[1, 2", {}, "not JSON"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(load, name, content, options, message):
    with pytest.raises(InputError, match=message) as error:
        load(content, name, **options)
    assert not re.search(r"\tat |_cape_|_corrupt", str(error.value))


def test_a_pin_ignores_new_files_and_notices_changed_ones(spark, tmp_path):
    settings = settings_for(tmp_path, interactions__path=tmp_path / "log").interactions
    write_log(tmp_path / "log/a.parquet", [(1, 1, 1)])
    pin = pin_log(spark, settings)
    write_log(tmp_path / "log/b.parquet", [(2, 2, 2)])
    check_unchanged(spark, pin)
    assert read_log(spark, pin, settings, CLOCK).frame.count() == 1
    time.sleep(0.01)
    write_log(tmp_path / "log/a.parquet", [(3, 3, 3)])
    with pytest.raises(InputError, match=r"a\.parquet was changed"):
        check_unchanged(spark, pin)
    (tmp_path / "log/a.parquet").unlink()
    with pytest.raises(InputError, match=r"a\.parquet.* removed"):
        check_unchanged(spark, pin)


def test_sequences_keep_their_order_and_repeats(load):
    assert by_user(load('\ufeff{"007": [3, 3, 1], "7": [2], "idle": []}', "log.inter.json")) == {
        "007": [3, 3, 1],
        "7": [2],
    }


def test_minionerec_rows_chain_across_files_with_no_event_twice(load, tmp_path):
    header = "user_id,item_title,history_item_id,item_id\n"
    parts = {
        "train": 'a,"5"" nail, red",[1],1\nb,,[9],8\na,,"[1, 1]",1\n',
        "valid": 'a,,"[1, 1]",2\nc,,"[4, 5]",6\n',
        "test": 'b,,"[9, 8]",7\na,,"[1, 2]",3\n',
    }
    for part, rows in parts.items():
        (tmp_path / "shop" / part).mkdir(parents=True)
        (tmp_path / "shop" / part / "2018.csv").write_text(header + rows)
    events = load(tmp_path / "shop", format="minionerec")
    assert by_user(events) == {"a": [1, 1, 1, 2, 3], "b": [9, 8, 7], "c": [4, 5, 6]}
    assert by_user(events, "roles") == {"a": [0, 0, 0, 1, 2], "b": [0, 0, 2], "c": [Role.CONTEXT, Role.CONTEXT, 1]}


@needs_shared
def test_minionerecs_own_files(load):
    folder = SHARED / "data/industrial"
    assert by_user(load(folder / "train.csv.gz", format="minionerec")) == by_user(load(folder / "train.inter.json"))
    events = load(folder, format="minionerec")
    items, roles = by_user(events), by_user(events, "roles")
    found = {
        user: [item for item, role in zip(items[user], roles[user], strict=True) if role == Role.TEST] for user in items
    }
    expected = pd.read_csv(folder / "test.csv.gz")
    assert len(expected) == 4533
    assert {user: targets for user, targets in found.items() if targets} == expected.groupby("user_id").item_id.agg(
        list
    ).to_dict()
