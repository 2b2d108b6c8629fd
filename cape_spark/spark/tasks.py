"""Runs Python functions as Spark tasks, and shuffles Arrow tables between them.

Spark spends most of a job turning rows into JVM objects and back. Here it moves whole tables as single binary cells
instead, and so does only what it alone can: read, schedule, shuffle and retry.
"""

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from concurrent.futures.thread import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from tqdm import tqdm

from cape_spark.errors import InputError
from cape_spark.spark.cells import Squeezed
from cape_spark.spark.versions import for_another_thread, partition_by_number

Input = TypeVar("Input")
Result = TypeVar("Result")
Batches = Iterator[pa.RecordBatch]

_CELLS = "bucket int, payload binary"
_NOTE = -1  # the bucket of what goes to the driver
_CELL_ROWS = 1 << 16


class Parcel(NamedTuple):
    """Rows on their way to the task that handles `bucket`."""

    bucket: int
    rows: pa.Table


class Cargo(NamedTuple):
    """Anything that pickles, on its way to the task that handles `bucket`."""

    bucket: int
    content: Any


def parcels(rows: pa.Table, offsets: Sequence[int] | np.ndarray) -> Iterator[Parcel]:
    """Rows that are in bucket order, where bucket b's are `offsets[b]:offsets[b + 1]`."""
    for bucket in np.flatnonzero(np.diff(offsets)).tolist():
        yield Parcel(bucket, rows.slice(offsets[bucket], offsets[bucket + 1] - offsets[bucket]))


def task_slots(spark: SparkSession) -> int:
    """How many tasks the cluster runs at once, as far as it knows now."""
    return max(
        1, spark.sparkContext.defaultParallelism // int(spark.sparkContext.getConf().get("spark.task.cpus", "1"))
    )


def numbers(spark: SparkSession, count: int, partitions: int | None = None) -> DataFrame:
    """0 to `count` - 1, by default one a partition; `each` gives a task its share of a list by them."""
    return spark.range(0, count, 1, max(1, min(count, partitions or count)))


def each(batches: Batches, inputs: Sequence[Input]) -> list[Input]:
    return [inputs[number] for batch in batches for number in batch["id"].to_pylist()]


def run_tasks(
    spark: SparkSession, title: str, work: Callable[[Input], Result], inputs: Sequence[Input], lanes: int | None = None
) -> list[Result]:
    """`work(input)` for each input. The results, which must be small, come back in order.

    Each input has a task of its own, unless `lanes` limits how many run at once.
    """

    def run(batches: Batches) -> Iterator[Result]:
        own = each(batches, inputs)
        return map(work, progress(title, own) if len(own) > 1 else own)

    return run_partitions(title, numbers(spark, len(inputs), lanes), run)


def run_partitions(title: str, source: DataFrame, work: Callable[[Batches], Iterator[Result]]) -> list[Result]:
    """All that `work` yields for each partition, in order."""
    return _collect(title, _map(source, work))


def shuffle(source: DataFrame, send: Callable[[Batches], Iterator[Any]], buckets: int) -> DataFrame:
    """A partition for each bucket, with what `send` addressed to it from any partition. `unload` reads one."""
    return partition_by_number(_map(source, send), buckets, "bucket")


def unload(batches: Batches) -> Iterator[Cargo]:
    for batch in batches:
        for bucket, payload in zip(batch["bucket"].to_pylist(), batch["payload"], strict=True):
            yield Cargo(bucket, pickle.loads(payload.as_buffer()))


def exchange(
    title: str,
    source: DataFrame,
    send: Callable[[Batches], Iterator[Any]],
    buckets: int,
    receive: Callable[[int, pa.Table], Any],
) -> list[Any]:
    """Shuffles the parcels that `send` makes of each partition, and calls `receive` once on all rows of each bucket.

    Returns what `receive` returned, in bucket order, among whatever else `send` yielded. Empty buckets are skipped.
    """

    def deliver(batches: Batches) -> Iterator[Any]:
        tables = defaultdict(list)
        for bucket, content in unload(batches):
            if bucket == _NOTE:
                yield content
            else:
                tables[bucket].append(content.table())
        for bucket in sorted(tables):
            yield receive(bucket, pa.concat_tables(tables.pop(bucket)))

    return run_partitions(title, shuffle(source, send, buckets), deliver)


def _map(frame: DataFrame, produce: Callable[[Batches], Iterator[Any]]) -> DataFrame:
    def task(batches: Batches) -> Batches:
        try:
            for output in produce(batches):
                yield from _cells(output)
        except InputError as error:
            # Raised here, it would be retried and come back inside a Java stack trace.
            yield from _cells(error)

    return frame.mapInArrow(task, _CELLS)


def _cells(output: Any) -> Batches:
    if isinstance(output, Parcel):
        for start in range(0, len(output.rows), _CELL_ROWS):
            yield _cell(output.bucket, Squeezed.of(output.rows.slice(start, _CELL_ROWS)))
    else:
        yield _cell(*output) if isinstance(output, Cargo) else _cell(_NOTE, output)


def _cell(bucket: int, content: Any) -> pa.RecordBatch:
    payload = pickle.dumps(content, protocol=5)
    buffers = [None, pa.py_buffer(np.array([0, len(payload)])), pa.py_buffer(payload)]
    columns = [pa.array([bucket], pa.int32()), pa.Array.from_buffers(pa.large_binary(), 1, buffers)]
    return pa.record_batch(columns, ["bucket", "payload"])


def progress(title: str, inputs: Sequence[Any] | None = None) -> tqdm:
    patience = 2 if sys.stderr.isatty() else 30  # a scheduler's log keeps every redraw
    return tqdm(
        inputs, title, unit="task", delay=patience, mininterval=patience / 2, miniters=0, smoothing=0, leave=False
    )


def _collect(title: str, cells: DataFrame) -> list[Any]:
    """Runs the job, with a progress bar once it has taken a while."""
    context, tag = cells.sparkSession.sparkContext, f"cape-{uuid4().hex}"

    def collect() -> list[Any]:
        context.addJobTag(tag)
        context.setJobDescription(title)
        return cells.collect()

    with ThreadPoolExecutor(1) as pool, progress(title) as bar:
        job = pool.submit(for_another_thread(cells.sparkSession, collect))
        try:
            while not wait([job], timeout=1).done:
                tracker = context.statusTracker()
                if stages := [info for info in map(tracker.getStageInfo, tracker.getActiveStageIds()) if info]:
                    bar.total = sum(stage.numTasks for stage in stages)
                    bar.update(sum(stage.numCompletedTasks for stage in stages) - bar.n)
        except BaseException:
            context.cancelJobsWithTag(tag)
            raise
    results = [pickle.loads(row.payload) for row in job.result()]
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results
