"""Counts a build's requests to S3, on its emulator, and extends the line to 5 billion events on a cluster.

    python -m tests.benchmarks.store_requests 30 60 100

The sizes are millions of events, with a tenth as many items. The log is on a disk, and the output on the emulator.
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import cape_spark
import tests.conftest  # noqa: F401  # keeps the clouds' clients away from their metadata services
from cape_spark.catalog.items import read_items
from cape_spark.spark.session import start_spark
from tests.benchmarks.logs import write_log
from tests.benchmarks.tables import SCRATCH
from tests.storage.emulators import given_to, requests_to, s3

EVENTS, NODES = 5e9, 16
READS_COLUMNS = re.compile(r"(GET|HEAD) \S*/columns-")


def count_requests(spark, log):
    with tempfile.TemporaryDirectory() as folder, s3(Path(folder)) as store, given_to(spark, store.hadoop):
        overrides = [f"interactions.path={log}", f"output.path={store.uri}/out", f"cache.path={folder}"]
        run = cape_spark.build_tables(spark, cape_spark.load_settings(overrides=overrides))
        counts, requests = run.record.counts, requests_to(Path(folder))
        read_items(run.folder / "items", "item_id")  # each node reads these and the spans' columns for itself
        each_node = len(requests_to(Path(folder))) - len(requests)
    each_node += sum(bool(READS_COLUMNS.match(request)) for request in requests)
    shards = len({found[0] for request in requests if (found := re.search(r"shard-\d+\.arrow", request))})
    methods = dict(Counter(request.split()[0] for request in requests))
    print(
        f"{counts['events']:,} events, {shards} shards, {counts['blocks']} blocks, {counts['hot_rows']} hot rows: "
        f"{len(requests):,} requests, and {each_node} for each further node; {methods}",
        flush=True,
    )
    return counts["events"], len(requests), each_node


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millions", nargs="+", type=int)
    logs = [write_log(SCRATCH / f"{size}m", size * 10**6, size * 10**5) for size in parser.parse_args().millions]
    with start_spark(cape_spark.load_settings(overrides=["interactions.path=unused"])) as spark:
        events, *measured = zip(*(count_requests(spark, log) for log in logs), strict=True)
    one_node, each_node = (np.polyval(np.polyfit(events, counts, 1), EVENTS) for counts in measured)
    print(f"{EVENTS:,.0f} events: {one_node:,.0f} on one node, {one_node + (NODES - 1) * each_node:,.0f} on {NODES}")


if __name__ == "__main__":
    main()
