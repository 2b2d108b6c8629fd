"""Reads Parquet with Arrow where Spark would only pass its numbers on, which spares turning each into a JVM object.

Spark's optimised plan tells when that is so, so no rule of the formats is repeated here. Whatever Arrow cannot reach or
read is left to Spark, which also explains what is wrong with it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from cape_spark.errors import InputError
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.pins import LogPin
from cape_spark.spark.stores import store_settings
from cape_spark.spark.tasks import Batches, each, numbers, task_slots
from cape_spark.storage.paths import StorePath, open_path

_TASK_BYTES = (4 << 20, 128 << 20)
_OPENING_BYTES = 64 << 10  # what opening a file costs, as bytes read
_ROWS_PER_BATCH = 1 << 17
_AS_IT_IS = r"(?:(?:TRY_)?CAST\({} AS BIGINT\)|{})"
_AS_SECONDS = r"\(CAST\(unix_micros\({}\) AS DOUBLE\) / 1000000\.0D\)"


class LeftToSpark(InputError):
    """Stops a direct read."""


class _Column(NamedTuple):
    name: str
    """In the files."""
    kind: pa.DataType
    """What it becomes: a whole number as it is, or a timestamp's seconds as a double."""

    def read(self, batch: pa.RecordBatch) -> pa.Array:
        if pa.types.is_integer(self.kind):
            return batch[self.name].cast(self.kind)
        micros = batch[self.name].cast(pa.timestamp("us")).cast(pa.int64())
        return pc.divide(micros.cast(self.kind, safe=False), 1e6)


class _Range(NamedTuple):
    """The row groups that would begin within these bytes of a file if all were of one size."""

    name: str
    start: int
    stop: int


def read_directly(log: LogRows) -> LogRows | None:
    """The same events, from a `to_events` that may raise `LeftToSpark`."""
    if not log.parquet or not (columns := _plain_columns(log.frame)):
        return None
    spark = log.frame.sparkSession
    tasks = _plan_tasks(log.parquet, task_slots(spark))
    try:
        folder = open_path(log.parquet.source, store_settings(spark))
        list(_read(folder, tasks[0][0]._replace(stop=0), columns))
    except InputError:
        return None

    def to_events(batches: Batches) -> Batches:
        for ranges in each(batches, tasks):
            for part in ranges:
                yield from _read(folder, part, columns)

    return replace(log, frame=numbers(spark, len(tasks)), to_events=to_events)


def _plain_columns(frame: DataFrame) -> dict[str, _Column] | None:
    """By the frame's names, if it does nothing but pick and rename one scan's numbers and timestamps."""
    plan = frame._jdf.queryExecution().optimizedPlan()
    if plan.nodeName() != "Project" or plan.child().nodeName() != "LogicalRelation":
        return None
    in_utc, columns = frame.sparkSession.conf.get("spark.sql.session.timeZone") == "UTC", {}
    for place, field in enumerate(frame.schema):
        value = plan.projectList().apply(place)
        if value.nodeName() != "Alias" or value.references().size() != 1:
            return None
        source = value.references().head()
        name, kind = re.escape(source.sql()), source.dataType().typeName()
        if kind == "timestamp_ntz" and in_utc:
            shape = _AS_SECONDS.format(rf"CAST\({name} AS TIMESTAMP\)")
        elif kind == "timestamp":
            shape = _AS_SECONDS.format(name)
        elif kind in ("byte", "short", "integer", "long") and isinstance(field.dataType, T.IntegralType):
            shape = _AS_IT_IS.format(name, name)
        else:
            return None
        if not re.fullmatch(shape, value.child().sql()):
            return None
        columns[field.name] = _Column(source.name(), to_arrow_type(field.dataType))
    return columns


def _plan_tasks(pin: LogPin, slots: int) -> list[list[_Range]]:
    """Equal shares of the files' bytes, end to end."""
    total, (fewest, most) = sum(file.size + _OPENING_BYTES for file in pin.files), _TASK_BYTES
    count = min(-(-total // fewest), -(-total // (most * slots)) * slots)
    tasks: list[list[_Range]] = [[] for _ in range(count)]
    share, offset = -(-total // count), 0
    for file in pin.files:
        name = file.uri.removeprefix(pin.source).lstrip("/")
        for task in range(offset // share, (offset + file.size - 1) // share + 1):
            tasks[task].append(_Range(name, task * share - offset, (task + 1) * share - offset))
        offset += file.size + _OPENING_BYTES
    return tasks


def _read(folder: StorePath, part: _Range, columns: dict[str, _Column]) -> Iterator[pa.RecordBatch]:
    file, names = folder / part.name, sorted({column.name for column in columns.values()})
    try:
        # Not mapped: a mapped file that somebody overwrites kills the process.
        with file.filesystem.open_input_file(file.path) as stream:
            reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
            if not set(names) <= set(reader.schema_arrow.names):  # a partition's folder names one
                raise LeftToSpark(file)
            groups = reader.num_row_groups
            for number in (own for own in range(groups) if part.start <= own * stream.size() // groups < part.stop):
                for batch in reader.iter_batches(_ROWS_PER_BATCH, [number], names, use_threads=False):
                    yield pa.record_batch({key: column.read(batch) for key, column in columns.items()})
    except (OSError, pa.ArrowException) as error:
        raise LeftToSpark(f"{file}: {error}") from None
