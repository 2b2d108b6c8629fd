"""Consecutive real nights of the retail log, which must all publish under the default checks.

python -m tests.benchmarks.nights FOLDER FIRST_DAY NIGHTS [SETTINGS.toml...] [--set SECTION.KEY=VALUE]...
"""

import argparse
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from cape_spark import load_settings, refresh
from cape_spark.runs.output import Output
from cape_spark.spark.session import start_spark
from cape_spark.storage.paths import open_path
from tests.shared_data import SHARED


def run_nights(spark, folder, first_day, nights, files=(), overrides=()):
    """Each night's export holds all events up to the end of its day."""
    log = pq.read_table(SHARED / "data/retail/events.parquet")
    folder.mkdir(parents=True, exist_ok=True)
    given = [f"interactions.path={folder}/log.parquet", f"output.path={folder}/out", "output.keep_runs=2"]
    for night in range(nights):
        day = first_day + timedelta(days=night)
        pq.write_table(log.filter(pc.field("timestamp") < day + timedelta(days=1)), folder / "log.parquet")
        record = refresh(spark, load_settings(*files, overrides=[*given, *overrides])).record
        assert Output(open_path(folder / "out")).published_ids()["recommendations"] == record.run_id
        shown = ("events", "lists", "items", "recommendable_items", "short_lists", "list_change", "next_item_wins")
        print(f"{day:%Y-%m-%d}", {key: round(record.counts.get(key) or 0, 3) for key in shown}, flush=True)
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("first_day", type=datetime.fromisoformat)
    parser.add_argument("nights", type=int)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--set", dest="overrides", action="append", default=[])
    with start_spark(load_settings(overrides=["interactions.path=unused"])) as spark:
        run_nights(spark, **vars(parser.parse_args()))
