"""DataFrames that were given in place of paths, as temporary views of the job's own session."""

from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import bare
from cape_spark.log.formats.nanoseconds import read_nanoseconds
from cape_spark.settings import Settings
from cape_spark.settings.section import CATALOG
from cape_spark.spark.hadoop import jvm
from cape_spark.spark.versions import NOT_CONNECT, frame_of

_LOG = "interactions.path"
_ROW = "_cape_row"
_BYTES_PER_TASK = 32 << 20  # a task carries its rows, and Spark refuses large ones
_COPIES_IN_DRIVER = 4
_AS_SPARK_READS_PARQUET = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}


def register_frames(spark: SparkSession, settings: Settings) -> tuple[Settings, dict[str, DataFrame]]:
    """`spark` is the job's clone. Gives settings that hold no rows, and so can go to tasks, and each setting's view."""
    log, views = settings.interactions, {}
    for setting, (location, frame) in settings.frames.items():
        if settings.value_of(setting) != location:
            continue
        if isinstance(frame, pd.DataFrame):
            if setting == _LOG and not (log.names_time or log.order):  # its rows have an order, as a file's do
                frame, log = frame.assign(**{_ROW: range(len(frame))}), log.model_copy(update={"order": _ROW})
            views[setting] = _from_pandas(spark, frame, setting, log.time_zone, log.time if setting == _LOG else "")
        else:
            views[setting] = _adopt(spark, frame, setting)
        views[setting].createOrReplaceTempView(location.removeprefix(CATALOG))
    return settings.model_copy(update={"interactions": log}).without_frames(), views


def _adopt(spark: SparkSession, frame: Any, setting: str) -> DataFrame:
    """The frame in this session. A view of it in its own would be seen there, and dropping that would uncache it."""
    kind = type(frame)
    if ".connect." in kind.__module__:
        raise InputError(f"{setting}: {NOT_CONNECT}")
    if not isinstance(frame, DataFrame):
        raise InputError(f"{setting} takes a DataFrame of pyspark.sql or of pandas, and this is of {kind.__module__}.")
    if frame.isStreaming:
        raise InputError(f"{setting} is a streaming DataFrame. Name the table or the folder that the stream writes.")
    if frame.sparkSession.sparkContext is not spark.sparkContext:
        raise InputError(f"{setting} is a DataFrame of a session that has stopped. Make it again in this one.")
    # A union belongs to the session of its left side, which the optimizer drops as it is empty.
    nothing = spark.range(1).select([F.lit(None).cast(field.dataType).alias(field.name) for field in frame.schema])
    return nothing.limit(0).union(frame)


def _from_pandas(spark: SparkSession, frame: pd.DataFrame, setting: str, time_zone: str, time: str) -> DataFrame:
    """With the values that its Parquet file would give."""
    indexes = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
    named = [*((name, values) for name, values in indexes if name not in frame.columns), *frame.items()]
    if twice := [name for name, count in Counter(str(name) for name, _ in named).items() if count > 1]:
        raise InputError(f"{setting}: the DataFrame has more than one column {twice[0]!r}.")
    if frame.empty:
        raise InputError(f"{setting}: the DataFrame is empty.")
    columns = {str(name): _to_arrow(values) for name, values in named}
    zones = {
        name: "UTC" if column.type.tz else time_zone
        for name, column in columns.items()
        if pa.types.is_timestamp(column.type) and column.type.unit == "ns"
    }
    table = pa.table(columns | {name: columns[name].cast(pa.int64()) for name in zones})
    if table.nbytes > (room := _room_in_driver(spark)):
        raise InputError(
            f"{setting}: the DataFrame takes {table.nbytes >> 20:,} MiB, and Spark's driver has room for "
            f"{room >> 20:,}. Drop columns, save it as Parquet, or start Spark with a larger spark.driver.memory."
        )
    rows = frame_of(spark, table).coalesce(spark.sparkContext.defaultParallelism + table.nbytes // _BYTES_PER_TASK)
    for name, zone in zones.items():
        rows = read_nanoseconds(rows, name, zone, as_number=bare(name) == bare(time))
    return rows


def _room_in_driver(spark: SparkSession) -> int:
    """Spark holds several copies of the rows, and hangs if they do not fit."""
    return jvm(spark).java.lang.Runtime.getRuntime().maxMemory() // _COPIES_IN_DRIVER


def _to_arrow(values: pd.Series | pd.Index) -> pa.Array:
    """NaN is null. What has no one type that Spark knows is text, as are codes that a spreadsheet made half numbers."""
    try:
        column = pa.array(values, from_pandas=True)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        column = column.cast(pa.string() if pa.types.is_null(kind) else _AS_SPARK_READS_PARQUET.get(kind, kind))
        from_arrow_type(column.type)
    except (pa.ArrowException, PySparkException, OverflowError, TypeError):
        return pa.array(values.astype(object).astype("string"), pa.large_string(), from_pandas=True)
    return column
