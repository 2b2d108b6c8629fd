"""Times as the log spells them, to numbers that order events.

A number stays the number that it is, so nothing is rounded. Everything else becomes seconds since 1970.
"""

import re
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.formats.bad_rows import ROUNDED
from cape_spark.log.formats.columns import column_at, leaves
from cape_spark.log.formats.values import without_point
from cape_spark.log.moments import UNITS, Clock
from cape_spark.spark.versions import try_cast

_NUMBER = r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$"
_EXACT_IN_A_DOUBLE = 2**53
_SAMPLE = 1000
_ISO = r"^\d{4}-\d\d?-\d\d?([ T]\d\d?:[\d:.]*+(?! ?[AaPp][Mm]\b).*)?$"
_DAY, _MONTH, _HOUR = r"(0[1-9]|[12]\d|3[01])", "(0[1-9]|1[0-2])", r"([01]\d|2[0-3])"
_YEAR_FIRST_DIGITS = rf"^(19[7-9]|20\d)\d{_MONTH}{_DAY}({_HOUR}([0-5]\d([0-5]\d(\d{{3}})?)?)?)?(\.0)?$"
_YEAR_LAST_DIGITS = rf"^(({_DAY}{_MONTH}|{_MONTH}{_DAY})(199|20\d)\d({_HOUR}\d{{4}})?|[1-9]{_DAY}(199|20\d)\d)$"
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]\d{4}\b"
_CLOCK = "[,][ ]['T'][h:mm[:ss] a][H:mm[:ss[.SSSSSSSSS]]][ ][XXX][XX][z]"
_DATES = {
    r"^\d{4}[-/.]\d\d?[-/.]\d": "yyyy[-][/][.]M[-][/][.]d",
    r"^\d\d?[- ]\p{Alpha}{3}[- ]": "d[-][ ]MMM[-][ ]yyyy",
    r"^\d\d? \p{Alpha}{4}": "d MMMM yyyy",
    r"^\p{Alpha}{3} \d": "MMM d[,] yyyy",
    r"^\p{Alpha}{4,} \d": "MMMM d[,] yyyy",
}


class Times(NamedTuple):
    values: Column
    """A long or a double, and null where the time cannot be read."""
    are_dates: bool = True
    """Otherwise they are too small, and give only an order."""
    are_spelled: bool = False
    """Whether the log has them as text that is no number."""


def parse_times(frame: DataFrame, name: str, time_format: str | None) -> Times:
    """The first rows tell numbers from dates. A row of the other kind is unreadable, as its unit would be a guess."""
    column, kind = column_at(name), _kind_of(frame, name)
    if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
        return Times(_seconds(column.cast("timestamp")))
    if not isinstance(kind, T.NumericType | T.StringType):
        raise InputError(f"interactions.time: the column holds {kind.simpleString()}, which is not a time.")
    is_text = isinstance(kind, T.StringType)
    text = F.trim(column) if is_text else try_cast(column, "long").cast("string")
    if time_format and re.fullmatch("[yMdHms]+", time_format):  # as a number, it lost any zero in front
        digits = without_point(text)
        digits = F.when(F.length(digits) == len(time_format) - 1, F.concat(F.lit("0"), digits)).otherwise(digits)
        return Times(_seconds(F.try_to_timestamp(digits, F.lit(time_format))))
    if time_format:
        text = F.trim(column.cast("string"))
        return Times(_seconds(F.try_to_timestamp(text, F.lit(time_format))), are_spelled=is_text)
    sample = _sample(frame, text)
    numbers = [value for value in sample if re.match(_NUMBER, value)]
    if is_text and len(numbers) * 2 <= len(sample):
        return Times(_parse_text(frame, text, sample), are_spelled=True)
    if sum(bool(re.match(_YEAR_FIRST_DIGITS, value)) for value in numbers) * 2 > len(numbers):
        return Times(_parse_digits(without_point(text)))
    if numbers and all(re.match(_YEAR_LAST_DIGITS, value) for value in numbers):
        clock = "HHmmss" * (len(numbers[0]) > 10)
        raise InputError(
            f"Times such as {numbers[0]} look like dates that end in their year, which as numbers are out of order. "
            f'Set interactions.time_format to "ddMMyyyy{clock}" or "MMddyyyy{clock}".'
        )
    are_dates = not numbers or Clock.of(max(map(float, numbers)), "UTC").has_dates
    return Times(_numbers(column, kind, numbers), are_dates)


def parse_order(frame: DataFrame, name: str) -> Column:
    column, kind = column_at(name), _kind_of(frame, name)
    if isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
        return F.unix_micros(column.cast("timestamp"))
    if not isinstance(kind, T.NumericType | T.StringType):
        raise InputError(f"interactions.order: the column holds {kind.simpleString()}, but it must hold numbers.")
    sample = _sample(frame, F.trim(column)) if isinstance(kind, T.StringType) else []
    return _numbers(column, kind, [value for value in sample if re.match(_NUMBER, value)])


def as_timestamp(times: Column) -> Column:
    ticks = F.coalesce(*(F.when(times >= size, ticks) for size, ticks in UNITS), F.lit(1))
    return F.timestamp_micros(try_cast(F.round(times * (1e6 / ticks)), "long"))


def _seconds(timestamp: Column) -> Column:
    return F.unix_micros(timestamp) / 1e6


def _finite(number: Column) -> Column:
    return F.when(F.abs(number) < float("inf"), number)


def _kind_of(frame: DataFrame, name: str) -> T.DataType:
    return dict(leaves(frame.schema))[name]


def _sample(frame: DataFrame, text: Column) -> list[str]:
    return [row[0] for row in frame.select(text).where(text != "").take(_SAMPLE)]


def _numbers(column: Column, kind: T.DataType, sample: list[str]) -> Column:
    if isinstance(kind, T.IntegralType) or (isinstance(kind, T.DecimalType) and kind.scale == 0):
        return try_cast(column, "long")
    if isinstance(kind, T.NumericType):
        return _finite(column.cast("double"))
    if any(abs(float(value)) >= _EXACT_IN_A_DOUBLE and value.isdigit() for value in sample):
        return try_cast(column, "long")
    # A spreadsheet keeps six digits of a long number, which puts a time days off.
    number = F.when(~column.contains("E+") | ~column.rlike(ROUNDED), _finite(try_cast(column, "double")))
    # Whole numbers parse several times as fast, and failing to is slow.
    return F.coalesce(try_cast(column, "long").cast("double"), number) if all(map(str.isdigit, sample)) else number


def _parse_digits(digits: Column) -> Column:
    moment = F.try_to_timestamp(F.rpad(digits, 14, "0"), F.lit("yyyyMMddHHmmss"))
    milliseconds = try_cast(F.substring(F.rpad(digits, 17, "0"), 15, 3), "int")
    return F.when(digits.rlike(_YEAR_FIRST_DIGITS), _seconds(moment) + milliseconds / 1e3)


def _parse_text(frame: DataFrame, text: Column, sample: list[str]) -> Column:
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
