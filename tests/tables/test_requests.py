from cape_spark import build_tables
from tests.jobs import random_sequences, read, rows_of, settings_for, write_log
from tests.storage.emulators import given_to, requests_to, s3


def test_twice_the_tasks_make_no_more_than_twice_the_requests_and_the_same_tables(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("cape_spark.log.events._EVENTS_PER_SHARD", (1, 10**6))
    rows = rows_of(random_sequences(users=200, items=300))
    write_log(tmp_path / "log.parquet", rows)
    on_disk, requests = build_tables(spark, settings_for(tmp_path)), []
    with s3(tmp_path) as store, given_to(spark, store.hadoop):
        for tasks in (9, 18):
            before = len(requests_to(tmp_path))
            remote = {"output__path": f"{store.uri}/{tasks}", "tables__events_per_task": -(-len(rows) // tasks)}
            run = build_tables(spark, settings_for(tmp_path, **remote))
            requests.append(len(requests_to(tmp_path)) - before)
            assert run.record.counts["blocks"] == tasks
            assert all(read(run, table) == read(on_disk, table) for table in run.record.tables)
    assert requests[0] < requests[1] < 2 * requests[0]
