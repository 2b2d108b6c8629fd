"""Reads a pinned log of any format through Spark's own readers, and applies the filters."""

from collections.abc import Callable
from datetime import datetime
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.formats.bad_rows import describe, only_bad
from cape_spark.log.formats.columns import MALFORMED, column_at, dotted, find_columns, leaves, unnest, wanted_columns
from cape_spark.log.formats.delimited import read_delimited
from cape_spark.log.formats.filters import apply_filters, reads_clock
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.formats.sequences import read_minionerec, read_sequences
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.times import parse_order, parse_times
from cape_spark.log.formats.typed import read_json, read_parquet, read_table
from cape_spark.log.formats.values import clean_ids, present
from cape_spark.log.pins import LogPin
from cape_spark.settings.log import InteractionSettings

__all__ = ["read_frame", "read_log", "reads_clock"]

_READERS: dict[str, Callable[[LogSource], DataFrame]] = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_json,
    "parquet": read_parquet,
}
_BYTES_PER_EVENT = {"parquet": 8, "csv": 16, "tsv": 16, "jsonl": 48}
_WORTH_COUNTING = 256 << 20  # bytes; below this, a wrong guess at the events costs less than a count


def read_log(spark: SparkSession, pin: LogPin, settings: InteractionSettings, clock: datetime) -> LogRows:
    source = LogSource(spark, pin, settings, wanted_columns(settings))
    if pin.format in ("sequences", "minionerec"):
        for key in ("order", "sequence", "filter", "seen_filter", "time_format"):
            if getattr(settings, key):
                raise InputError(f"interactions.{key} does not apply to a {pin.format} log, which has no such columns.")
        return read_sequences(source) if pin.format == "sequences" else read_minionerec(source)

    frame, names = read_frame(source)
    kinds = dict(leaves(frame.schema))
    values = {key: _values(source, frame, key, name, kinds[name]) for key, name in names.items() if key != "time"}
    times = parse_times(frame, names["time"], settings.time_format) if "time" in names else None
    if times:
        values["time"] = times.values
    described = describe(frame, values, names)
    if MALFORMED in frame.columns:  # its fields may have shifted
        values["user"] = F.when(F.col(MALFORMED).isNull(), values["user"])
    values |= {"described": described, "is_bad": reduce(or_, (column.isNull() for column in values.values()))}
    if settings.filter or settings.seen_filter:
        frame, values = apply_filters(source, frame, names, values, times, clock)
    if not times:
        values["time"] = values.pop("order") if settings.order else _row_numbers(source)
    events = frame.select([column.alias(key) for key, column in values.items() if key not in ("described", "is_bad")])

    size = sum(file.size for file in pin.files)
    expected = size // _BYTES_PER_EVENT[pin.format] if 0 < size < _WORTH_COUNTING else None
    parquet = pin if pin.format == "parquet" and not settings.options else None
    return LogRows(events, only_bad(frame, values["described"]), iter, expected, clock if times else None, parquet)


def read_frame(source: LogSource) -> tuple[DataFrame, dict[str, str]]:
    """The rows, with the wanted columns out of their arrays, and the names that those columns have."""
    frame = _READERS.get(source.pin.format, read_table)(source)
    where = source.name_of(source.pin.files[0]) if len(source.pin.files) == 1 else source.settings.path
    hint = ' For one object from users to their items, set interactions.format = "sequences".'
    is_object = source.pin.format == "jsonl" and all(isinstance(field.dataType, T.ArrayType) for field in frame.schema)
    names = find_columns([name for name, _ in leaves(frame.schema)], source.wanted, where, hint * is_object)
    return unnest(frame, list(names.values())), names


def _values(source: LogSource, frame: DataFrame, key: str, name: str, kind: T.DataType) -> Column:
    if key == "order":
        return parse_order(frame, name)
    if key == "sequence" and not isinstance(kind, T.StringType | T.IntegralType | T.BinaryType):
        return present(column_at(name), kind, ()).cast("string")
    return clean_ids(column_at(name), kind, source.missing_words, dotted(name))


def _row_numbers(source: LogSource) -> Column:
    """Spark numbers one file's partitions in the file's order."""
    source.only_file()
    return F.monotonically_increasing_id()
