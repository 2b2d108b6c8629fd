"""U and W from Parquet to Parquet, against SQL engines, and the kernel against sparse top-N libraries.

    python -m tests.benchmarks.tables 10m gowalla --peers duckdb spark-sql kernels

A log is one of `LOGS`, or the path of a Parquet log with the default column names. Spark's start is left out, but its
warming up is not: the first log's time includes it.
"""

import argparse
import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from scipy import sparse

import cape_spark
from cape_spark.spark.session import start_spark
from cape_spark.tables.kernel import Spans, count_rows
from tests.benchmarks.logs import write_log
from tests.benchmarks.measuring import best_time, peak_use
from tests.shared_data import SHARED

SCRATCH = Path(__file__).resolve().parents[2] / "scratch"
CORES = len(os.sched_getaffinity(0))
LOGS = {
    "small": lambda: write_log(SCRATCH / "small", 100_000, 10_000),
    "10m": lambda: write_log(SCRATCH / "10m", 10_000_000, 500_000),
    "10m-text": lambda: write_log(SCRATCH / "10m-text", 10_000_000, 500_000, text_ids=True),
    "100m": lambda: write_log(SCRATCH / "100m", 100_000_000, 10_000_000),
    "400m": lambda: write_log(SCRATCH / "400m", 402_000_000, 32_000_000),
    "gowalla": lambda: SHARED / "data/gowalla/events.parquet",
    "lastfm": lambda: SHARED / "data/lastfm/events.parquet",
}

# The same text for both engines. Like ours, it counts only tail columns and breaks ties by index.
INDEXED = """
WITH events AS (SELECT DISTINCT user_id, item_id, timestamp FROM log),
items AS (
    SELECT item_id, CAST(row_number() OVER (ORDER BY n DESC, item_id) - 1 AS INT) AS item, count(*) OVER () AS size
    FROM (SELECT item_id, count(*) AS n FROM events GROUP BY item_id))
SELECT user_id, item, item >= floor(size / 5) AS is_tail,
       row_number() OVER (PARTITION BY user_id ORDER BY timestamp, item_id) AS place
FROM events JOIN items USING (item_id)"""
PAIRS = {
    "user": """
        WITH baskets AS (SELECT DISTINCT user_id, item, is_tail FROM indexed)
        SELECT a.item, b.item AS neighbor FROM baskets a JOIN baskets b ON a.user_id = b.user_id
        WHERE b.is_tail AND a.item <> b.item""",
    "sequence": """
        SELECT a.item, b.item AS neighbor FROM indexed a JOIN indexed b ON a.user_id = b.user_id
        WHERE b.is_tail AND a.item <> b.item AND abs(a.place - b.place) <= 10""",
}
TOP_N = """
SELECT item, neighbor, n FROM (
    SELECT *, row_number() OVER (PARTITION BY item ORDER BY n DESC, neighbor) AS rank
    FROM (SELECT item, neighbor, count(*) AS n FROM ({pairs}) GROUP BY item, neighbor))
WHERE rank <= 100"""


def with_duckdb(_, log, out):
    import duckdb

    connection = duckdb.connect(
        config={"threads": CORES, "preserve_insertion_order": False, "temp_directory": str(out)}
    )
    connection.read_parquet(str(log / "*.parquet" if log.is_dir() else log)).create_view("log")
    connection.execute(f"CREATE TEMP TABLE indexed AS {INDEXED}")
    for name, pairs in PAIRS.items():
        connection.sql(TOP_N.format(pairs=pairs)).write_parquet(str(out / name))


def with_spark_sql(spark, log, out):
    spark.conf.set("spark.sql.shuffle.partitions", 8 * CORES)
    spark.read.parquet(str(log)).createOrReplaceTempView("log")
    indexed = spark.sql(INDEXED).cache()
    indexed.createOrReplaceTempView("indexed")
    for name, pairs in PAIRS.items():
        spark.sql(TOP_N.format(pairs=pairs)).write.parquet(str(out / name))
    indexed.unpersist()


def time_kernels(log):
    """Tail-first U from a sparse matrix and its transpose, which all three are given."""
    import similaripy
    from sparse_dot_topn import sp_matmul_topn

    rows = pq.read_table(log)
    users, items = (
        rows[name].combine_chunks().dictionary_encode().indices.to_numpy() for name in ("user_id", "item_id")
    )
    index = np.argsort(np.argsort(-np.bincount(items), kind="stable"))
    user_items = sparse.csr_matrix((np.ones(len(users), np.float32), (users, index[items]))).sign()
    item_users, user_tail = user_items.T.tocsr(), user_items[:, len(index) // 5 :]

    def ours():
        starts, lengths = user_tail.indptr.astype(np.int64), np.diff(user_tail.indptr)
        columns, offsets = user_tail.indices + len(index) // 5, item_users.indptr.astype(np.int64)

        def block(start, stop):
            holders = item_users.indices[offsets[start] : offsets[stop]]
            spans = Spans(
                offsets[start : stop + 1] - offsets[start], starts.take(holders), lengths.take(holders), columns
            )
            count_rows(spans, start, len(index), 100)

        edges = np.linspace(0, len(index), 16 * CORES).astype(int).tolist()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(block, edges[:-1], edges[1:]))

    own = best_time(ours)
    print(f"  kernel alone      {own:7.2f} s")
    peers = {
        "sparse_dot_topn": lambda: sp_matmul_topn(item_users, user_tail, 100, sort=True, n_threads=CORES),
        "similaripy": lambda: similaripy.dot_product(item_users, user_tail, k=100, verbose=False, num_threads=CORES),
    }
    for name, work in peers.items():
        print(f"  {name:17} {(seconds := best_time(work)):7.2f} s  {seconds / own:5.1f} times ours")


def shuffled_bytes(spark):
    return spark.sparkContext._jsc.sc().statusStore().executorList(True).head().totalShuffleWrite()


def print_jobs(spark):
    """The seconds that the session's jobs of each title took."""
    jobs, seconds = spark.sparkContext._jsc.sc().statusStore().jobsList(None).reverseIterator(), Counter()
    while jobs.hasNext():
        if (job := jobs.next()).description().isDefined() and job.completionTime().isDefined():
            took = job.completionTime().get().getTime() - job.submissionTime().get().getTime()
            seconds[job.description().get()] += took / 1000
    print("  Seconds:", ", ".join(f"{title} {took:.1f}" for title, took in seconds.items()), flush=True)


def time_build(spark, name, log, overrides, out):
    before = shuffled_bytes(spark)
    settings = cape_spark.load_settings(
        overrides=[f"interactions.path={log}", f"output.path={out}", f"cache.path={out}", *overrides]
    )
    with peak_use(work=partial(out.glob, "runs/*/_work/**/*"), cache=partial(out.glob, "cape-cache-*/*/*")) as peak:
        seconds = best_time(partial(cape_spark.build_tables, spark, settings), 1)
    counts = cape_spark.build_tables(spark, settings).record.counts
    tables = sum(file.stat().st_size for file in out.rglob("*.parquet")) / 1e9
    entries = sum(cut["entries"] for cut in counts["truncation"].values())
    figures = {**peak, "shuffle": (shuffled_bytes(spark) - before) / 1e9, "tables": tables}
    print(f"{name}: {counts['events']:,} events, {counts['items']:,} items, {entries:,} entries")
    print(f"  cape build-tables {seconds:7.2f} s  in {counts['blocks']} blocks, with {counts['hot_rows']} hot rows")
    print("  GB:", ", ".join(f"{key} {value:.2f}" for key, value in figures.items()), flush=True)
    return seconds


def time_audit(spark, log, overrides, own):
    with tempfile.TemporaryDirectory() as out, peak_use() as peak:
        settings = cape_spark.load_settings(overrides=[f"interactions.path={log}", f"output.path={out}", *overrides])
        seconds = best_time(partial(cape_spark.audit, spark, settings), 1)
    print(f"  cape audit        {seconds:7.2f} s  {seconds / own:5.1f} times a build; {peak['all']:.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--peers", nargs="*", default=[], choices=["duckdb", "spark-sql", "kernels"])
    parser.add_argument("--audit", action="store_true", help="also time `cape audit` with no backbone")
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    arguments = parser.parse_args()
    logs = [(name, LOGS[name]() if name in LOGS else Path(name).absolute()) for name in arguments.logs]
    overrides = ["spark.driver.memory=10g"] * ("spark-sql" in arguments.peers) + arguments.overrides
    with start_spark(cape_spark.load_settings(overrides=["interactions.path=unused", *overrides])) as spark:
        for name, log in logs:
            with tempfile.TemporaryDirectory() as out:
                own = time_build(spark, name, log, overrides, Path(out))
            if arguments.audit:
                time_audit(spark, log, overrides, own)
            for peer, work in {"duckdb": with_duckdb, "spark-sql": with_spark_sql}.items():
                if peer in arguments.peers:
                    with tempfile.TemporaryDirectory() as out:
                        seconds = best_time(partial(work, spark, log, Path(out)), 1)
                        found = sum(ds.dataset(Path(out, table)).count_rows() for table in PAIRS)
                    print(
                        f"  {peer:17} {seconds:7.2f} s  {seconds / own:5.1f} times ours; {found:,} entries", flush=True
                    )
            if "kernels" in arguments.peers:
                time_kernels(log)


if __name__ == "__main__":
    main()
