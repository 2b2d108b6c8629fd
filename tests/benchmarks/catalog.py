"""Builds a large log's tables, and recommends from them with a tiny random backbone that knows every item.

    python -m tests.benchmarks.catalog 400m build
    python -m tests.benchmarks.catalog 400m recommend

The tables stay in scratch/. `400m` needs about 45 GB of disk.
"""

import argparse
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import cape_spark
from cape_spark.catalog.items import read_items
from cape_spark.runs.output import Output
from cape_spark.spark.session import start_spark
from cape_spark.storage.paths import open_path
from tests.benchmarks.measuring import best_time, peak_use
from tests.benchmarks.tables import LOGS, SCRATCH, print_jobs, time_build
from tests.tiny_backbone import spell, write_backbone

DEPTH, CODES = 4, 256
ITEMS_PER_FILE = 2_000_000


def write_model(folder, item_ids):
    """The settings of a backbone, with a distinct semantic ID for each item."""
    every_token = {str(code): spell([code] * DEPTH) for code in range(CODES)}
    backbone = write_backbone(folder, semantic_ids=every_token)
    vocabulary = pa.array([token for tokens in every_token.values() for token in tokens])
    (table := folder.with_name("semantic-ids")).mkdir(exist_ok=True)
    for start in range(0, len(item_ids), ITEMS_PER_FILE):
        ids = item_ids[start : start + ITEMS_PER_FILE]
        scattered = ids.to_numpy() * 2_654_435_761 % CODES**DEPTH  # an odd factor keeps them distinct
        codes = np.stack(np.unravel_index(scattered, [CODES] * DEPTH), axis=1)
        tokens = vocabulary.take((codes * DEPTH + np.arange(DEPTH)).ravel())
        lists = pa.ListArray.from_arrays(np.arange(0, len(tokens) + 1, DEPTH), tokens)
        pq.write_table(pa.table({"item_id": ids, "tokens": lists}), table / f"{start}.parquet")
    given = backbone.model_dump(exclude_defaults=True) | {"semantic_ids": table}
    return [f"backbone.{key}={value}" for key, value in given.items()]


def time_recommend(spark, log, tables, users):
    """For the first users, from a log of their events alone."""
    built = Output(open_path(tables)).published_run("items")
    shutil.rmtree(out := tables / "lists", ignore_errors=True)
    overrides = write_model(out / "model", read_items(built.folder / "items", "item_id"))
    pq.write_table(pq.read_table(log, filters=[("user_id", "<", users)]), own := out / "log.parquet")
    pa.default_memory_pool().release_unused()
    overrides += [f"interactions.path={own}", f"tables.path={tables}", f"output.path={out}", f"cache.path={out}"]
    overrides += ["recommend.exclude_seen=true", "checks.pairing=false"]
    settings = cape_spark.load_settings(overrides=overrides)
    with peak_use(cache=partial(out.glob, "cape-cache-*/*/*")) as peak:
        seconds = best_time(partial(cape_spark.recommend, spark, settings), 1)
    counts = Output(open_path(out)).published_run("recommendations").record.counts
    print(f"  cape recommend    {seconds:7.2f} s  {counts['lists']:,} lists from {counts['catalog']['items']:,} items")
    print("  GB:", ", ".join(f"{key} {value:.2f}" for key, value in peak.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", choices=["small", "10m", "100m", "400m"])
    parser.add_argument("step", choices=["build", "recommend"])
    parser.add_argument("--users", type=int, default=200_000)
    arguments = parser.parse_args()
    log, tables = LOGS[arguments.log](), SCRATCH / f"{arguments.log}-tables"
    with start_spark(cape_spark.load_settings(overrides=["interactions.path=unused"])) as spark:
        if arguments.step == "build":
            shutil.rmtree(tables, ignore_errors=True)
            time_build(spark, arguments.log, log, [], tables)
        else:
            time_recommend(spark, log, tables, arguments.users)
        print_jobs(spark)


if __name__ == "__main__":
    main()
