"""Reading a log of many small files, against what Spark alone needs to read them.

    python -m tests.benchmarks.files parquet partitions csv

Ours pins the files, checks twice that they are unchanged, and reads and shuffles the events into shards. Spark's reads
the folder's three columns and discards them, with its default settings. Both have first read a few such files.
"""

import argparse
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from cape_spark import load_settings
from cape_spark.log.events import shard_events
from cape_spark.log.formats.reading import read_log
from cape_spark.log.pins import check_unchanged, pin_log
from cape_spark.spark.job_settings import job_settings
from cape_spark.spark.session import start_spark
from cape_spark.storage.paths import open_path
from tests.benchmarks.measuring import best_time

EVENTS_PER_FILE = 100
LAYOUTS = {
    "parquet": (10_000, "part-{}.parquet"),
    "partitions": (2_000, "hour={}/part.parquet"),
    "csv": (10_000, "part-{}.csv"),
}


def write_files(folder, count, name):
    random = np.random.default_rng(0)
    for number in range(0 if folder.exists() else count):
        (file := folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        users, items, times = random.integers(50_000, size=(3, EVENTS_PER_FILE))
        rows = pa.table({"user_id": users, "item_id": items, "timestamp": 1_700_000_000 + times})
        (pyarrow.csv.write_csv if file.suffix == ".csv" else pq.write_table)(rows, file)
    return folder


def with_spark(spark, folder, name):
    rows = spark.read.format(name.rpartition(".")[2]).option("header", True).load(str(folder))
    rows.select("user_id", "item_id", "timestamp").write.format("noop").mode("overwrite").save()


def with_cape(spark, folder):
    settings = load_settings(overrides=[f"interactions.path={folder}"])
    with tempfile.TemporaryDirectory() as shards, job_settings(spark, settings) as session:
        pin = pin_log(session, settings.interactions)
        check_unchanged(session, pin)
        rows = read_log(session, pin, settings.interactions, datetime.now(UTC))
        shard_events(rows, settings.interactions, open_path(shards), None)
        check_unchanged(session, pin)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layouts", nargs="+", choices=LAYOUTS)
    parser.add_argument("--scratch", type=Path, default=Path(__file__).resolve().parents[2] / "scratch")
    arguments = parser.parse_args()
    with start_spark(load_settings(overrides=["interactions.path=unused"])) as spark:
        for layout in arguments.layouts:
            count, name = LAYOUTS[layout]
            for size in (100, count):
                folder = write_files(arguments.scratch / f"files-{layout}-{size}", size, name)
                own = best_time(partial(with_cape, spark, folder), 1)
                peer = best_time(partial(with_spark, spark, folder, name), 1)
            print(
                f"{layout}, {count:,} files: ours {own:.1f} s, Spark {peer:.1f} s, ratio {own / peer:.2f}", flush=True
            )


if __name__ == "__main__":
    main()
