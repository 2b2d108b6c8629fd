"""Reads a pinned log of any format through Spark's own readers, and applies the filters."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import reduce
from operator import or_

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import find_columns, quote_name, wanted_columns
from cape_spark.log.formats.delimited import FOREIGN_HEADER, read_delimited
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.formats.sequences import read_minionerec, read_sequences
from cape_spark.log.formats.times import as_timestamp, parse_times
from cape_spark.log.pins import WITHOUT_TIMES, LogPin
from cape_spark.settings.log import InteractionSettings

_EVENT_TIME = "event_time"
_UNPARSED = "_corrupt_record"  # where Spark puts a line that is not JSON
_BYTES_PER_EVENT = {"parquet": 8, "csv": 16, "tsv": 16, "jsonl": 48}
_WORTH_COUNTING = 256 << 20  # bytes; below this, a wrong guess at the events costs less than a count
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_CLOCK_CALL = (
    r"\b(?:(current_timestamp|current_date)\b(?:\s*\(\s*\))?|(now|curdate|localtimestamp|unix_timestamp)\s*\(\s*\))"
)
_CLOCK = re.compile(f"{_QUOTED}|{_CLOCK_CALL}", re.IGNORECASE)


def reads_clock(settings: InteractionSettings) -> bool:
    """Whether the same log can give other events tomorrow."""
    return any(
        match.lastindex for sql in (settings.filter, settings.seen_filter) for match in _CLOCK.finditer(sql or "")
    )


def read_log(spark: SparkSession, pin: LogPin, settings: InteractionSettings, clock: datetime) -> LogRows:
    if pin.format in WITHOUT_TIMES:
        for key in ("order", "sequence", "filter", "seen_filter", "time_format"):
            if getattr(settings, key):
                raise InputError(f"interactions.{key} does not apply to a {pin.format} log, which has no such columns.")
        return read_sequences(spark, pin) if pin.format == "sequences" else read_minionerec(spark, pin, settings)
    size = sum(file.size for file in pin.files)
    expected = size // _BYTES_PER_EVENT[pin.format] if 0 < size < _WORTH_COUNTING else None
    rows = _select_events(_read_frame(spark, pin, settings), settings, clock)
    return LogRows(
        rows.drop("bad", "as_written"), rows.where("bad").select("as_written.*"), _refuse_foreign_headers, expected
    )


def _read_frame(spark: SparkSession, pin: LogPin, settings: InteractionSettings) -> DataFrame:
    if pin.format in ("csv", "tsv"):
        return read_delimited(spark, pin, settings)
    reader = spark.read.options(**settings.options)
    if pin.version is not None:
        reader = reader.option("versionAsOf", pin.version)
    if pin.format == "table":
        return reader.table(pin.source)
    if pin.format == "delta":
        return reader.format("delta").load(pin.source)
    reader = reader.option("basePath", pin.source).format("json" if pin.format == "jsonl" else "parquet")
    frame = reader.load([file.pattern for file in pin.files])
    if frame.columns == [_UNPARSED]:
        raise InputError(
            f'{settings.path} is not JSON Lines. For LETTER-style JSON, set interactions.format = "sequences".'
        )
    return frame


def _select_events(frame: DataFrame, settings: InteractionSettings, clock: datetime) -> DataFrame:
    names = find_columns([name for name in frame.columns if name != FOREIGN_HEADER], wanted_columns(settings))
    written = {key: F.col(quote_name(name)) for key, name in names.items()}
    columns = {
        key: _ids(written[key], frame.schema[name].dataType, key)
        for key, name in names.items()
        if key not in ("time", "order")
    }
    columns["time"] = parse_times(frame, written["time"], settings.time_format)
    if settings.order:
        columns["order"] = parse_times(frame, written["order"], None)
    is_bad = reduce(or_, (column.isNull() for column in columns.values()))
    shown = [name for name in (*names.values(), _UNPARSED) if name in frame.columns]
    columns |= {
        "bad": is_bad,
        "as_written": F.struct(*(F.col(quote_name(name)).cast("string").alias(name) for name in shown)),
    }
    if FOREIGN_HEADER in frame.columns:
        columns[FOREIGN_HEADER] = F.col(FOREIGN_HEADER)

    if settings.filter or settings.seen_filter:
        # Under new names, as the log may call its own time column `event_time`.
        frame = frame.withColumns({f"_cape_{key}": column for key, column in columns.items()})
        columns = {key: F.col(f"_cape_{key}") for key in columns}
        frame = frame.withColumn(_EVENT_TIME, as_timestamp(columns["time"]))
        # A bad row that a filter cannot decide on is kept, so that it is reported and not lost.
        undecided = columns["bad"]
        counted = seen = F.coalesce(_condition(frame, "filter", settings.filter or "true", clock), undecided)
        if settings.seen_filter:
            seen = F.coalesce(_condition(frame, "seen_filter", settings.seen_filter, clock), undecided)
            columns |= {"counted": counted, "seen": seen}
        frame = frame.where(counted | seen | columns.get(FOREIGN_HEADER, F.lit(False)))
    return frame.select([column.alias(key) for key, column in columns.items()])


def _ids(column: Column, kind: T.DataType, key: str) -> Column:
    """The ids as they are; null where one is blank, or was damaged by a wrong encoding and could merge with others."""
    if isinstance(kind, T.StringType):
        return F.when((column != "") & ~column.contains("\ufffd"), column)
    if isinstance(kind, T.IntegralType | T.BinaryType) or (isinstance(kind, T.DecimalType) and kind.scale == 0):
        return column
    if key == "sequence":
        return column.cast("string")
    raise InputError(
        f"interactions.{key}: the column holds {kind.simpleString()}, but ids must be whole numbers or text."
    )


def _condition(frame: DataFrame, key: str, sql: str, clock: datetime) -> Column:
    """The filter, with the run's clock in place of Spark's so that a retry picks the same events."""
    now = f"timestamp_seconds({int(clock.timestamp())})"
    values = {"current_date": f"date({now})", "curdate": f"date({now})", "unix_timestamp": f"unix_seconds({now})"}
    pinned = _CLOCK.sub(
        lambda match: values.get(match[match.lastindex].lower(), now) if match.lastindex else match[0], sql
    )
    try:
        frame.where(F.expr(pinned)).schema  # noqa: B018
    except AnalysisException as error:
        raise InputError(f"interactions.{key}: {str(error).strip().splitlines()[0]}") from None
    return F.expr(pinned)


def _refuse_foreign_headers(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if FOREIGN_HEADER in batch.schema.names:
            if pc.any(batch[FOREIGN_HEADER]).as_py():
                raise InputError(
                    "The log's files have different headers. Give them the same columns in the same order."
                )
            batch = batch.drop_columns([FOREIGN_HEADER])
        yield batch
