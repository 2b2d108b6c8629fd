"""Ids as programs write them, to the ids that they mean."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.log.formats.bad_rows import ROUNDED
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.ids import WITH_POINT
from cape_spark.spark.versions import try_cast

_EXACT_BELOW: dict[T.DataType, int] = {T.FloatType(): 2**24, T.DoubleType(): 2**53}


def present(column: Column, kind: T.DataType, missing_words: Sequence[str]) -> Column:
    """Null where the value stands for none."""
    if isinstance(kind, T.StringType):
        return F.when(~column.isin(*missing_words), column)
    return F.when(~F.isnan(column), column) if kind in _EXACT_BELOW else column


def without_point(text: Column) -> Column:
    return F.regexp_replace(text, WITH_POINT, "$1")


def clean_ids(column: Column, kind: T.DataType, missing_words: Sequence[str], name: str) -> Column:
    """Null where an id is missing, or so damaged by rounding or a wrong encoding that it could merge with others."""
    if isinstance(kind, T.StringType):
        is_odd = column.contains(".") | column.contains("\ufffd") | column.contains("+")
        sound = F.when(~column.contains("\ufffd") & ~column.rlike(ROUNDED), without_point(column))
        is_short = F.octet_length(column) <= max(len(word.encode()) for word in missing_words)  # spares most a hash
        return F.when(is_short & column.isin(*missing_words), None).when(is_odd, sound).otherwise(column)
    if isinstance(kind, T.IntegralType | T.BinaryType) or (isinstance(kind, T.DecimalType) and kind.scale == 0):
        return column
    if isinstance(kind, T.DecimalType):
        return F.when(column % 1 == 0, column.cast("decimal(38,0)"))
    if kind in _EXACT_BELOW:
        return F.when((F.abs(column) < _EXACT_BELOW[kind]) & (column % 1 == 0), try_cast(column, "long"))
    raise ReadError(f"The column {name} holds {kind.simpleString()}, but ids must be whole numbers or text.")
