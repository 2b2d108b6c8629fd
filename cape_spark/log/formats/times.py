"""Times as the log spells them, to numbers that order events.

A number stays the number that it is, so nothing is rounded. Everything else becomes seconds since 1970.
"""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.moments import UNITS
from cape_spark.spark.versions import try_cast

_NUMBER = r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$"
_EXACT_IN_A_DOUBLE = 2**53
_SAMPLE = 1000
_ISO = r"^\d{4}-\d\d?-\d\d?([ T]\d\d?:[^AaPp]*)?$"
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]\d{4}\b"
_CLOCK = "[,][ ]['T'][h:mm[:ss] a][H:mm[:ss[.SSSSSS]]][ ][XXX][XX][z]"
_DATES = {
    r"^\d{4}[-/.]\d\d?[-/.]\d": "yyyy[-][/][.]M[-][/][.]d",
    r"^\d\d?[- ]\p{Alpha}{3}[- ]": "d[-][ ]MMM[-][ ]yyyy",
    r"^\d\d? \p{Alpha}{4}": "d MMMM yyyy",
    r"^\p{Alpha}{3} \d": "MMM d[,] yyyy",
    r"^\p{Alpha}{4,} \d": "MMMM d[,] yyyy",
}


def parse_times(frame: DataFrame, column: Column, time_format: str | None) -> Column:
    """A long or a double, and null where the time cannot be read."""
    kind = frame.select(column).schema[0].dataType
    if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
        return _seconds(column.cast("timestamp"))
    if time_format:
        return _seconds(F.try_to_timestamp(F.trim(column.cast("string")), F.lit(time_format)))
    if isinstance(kind, T.IntegralType) or (isinstance(kind, T.DecimalType) and kind.scale == 0):
        return try_cast(column, "long")
    if isinstance(kind, T.NumericType):
        return _finite(column.cast("double"))
    if isinstance(kind, T.StringType):
        return _parse_text(frame, F.trim(column))
    raise InputError(f"interactions.time: the column holds {kind.simpleString()}, which is not a time.")


def as_timestamp(times: Column) -> Column:
    ticks = F.coalesce(*(F.when(times >= size, ticks) for size, ticks in UNITS), F.lit(1))
    return F.timestamp_micros(try_cast(F.round(times * (1e6 / ticks)), "long"))


def _seconds(timestamp: Column) -> Column:
    return F.unix_micros(timestamp) / 1e6


def _finite(number: Column) -> Column:
    return F.when(F.abs(number) < float("inf"), number)


def _parse_text(frame: DataFrame, text: Column) -> Column:
    """The first rows tell numbers from dates. A row of the other kind is unreadable, as its unit would be a guess."""
    sample = [row[0] for row in frame.select(text).where(text != "").take(_SAMPLE)]
    numbers = [abs(float(value)) for value in sample if re.match(_NUMBER, value)]
    if len(numbers) * 2 > len(sample):
        return try_cast(text, "long") if max(numbers) >= _EXACT_IN_A_DOUBLE else _finite(try_cast(text, "double"))
    patterns = dict(_DATES)
    if example := next((value for value in sample if re.match(_DAY_AND_MONTH, value)), None):
        patterns[_DAY_AND_MONTH] = _day_and_month_pattern(frame, text, example)
    spelled = [
        F.when(text.rlike(shape), F.try_to_timestamp(text, F.lit(date + _CLOCK))) for shape, date in patterns.items()
    ]
    return _seconds(F.coalesce(F.when(text.rlike(_ISO), try_cast(text, "timestamp")), *spelled))


def _day_and_month_pattern(frame: DataFrame, text: Column, example: str) -> str:
    """The order is known only if some row, and one order alone, has a day past the 12th."""
    parts = [F.nullif(F.regexp_extract(text, _DAY_AND_MONTH, group), F.lit("")).cast("int") for group in (1, 2)]
    day_first, month_first = frame.select([F.max(part) > 12 for part in parts]).collect()[0]
    if day_first == month_first:
        raise InputError(
            f"The time {example!r} could have its day or its month first, and the other rows do not settle it. "
            'Set interactions.time_format, for example to "d/M/yyyy" or "M/d/yyyy H:mm".'
        )
    return "d[-][/][.]M[-][/][.]yyyy" if day_first else "M[-][/][.]d[-][/][.]yyyy"
