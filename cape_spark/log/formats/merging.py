"""Joins the parts of a table whose files differ in their columns, by name."""

from collections.abc import Mapping
from functools import partial, reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cape_spark.log.formats.columns import bare, column_at, dotted, find_columns, leaves, top_of
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.formats.source import LogSource


def merge_parts(source: LogSource, parts: Mapping[LogFile, DataFrame], hint: str = "") -> DataFrame:
    """`parts` are the rows of files that are alike, by the first of them. A column that some lack is null there."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    frames = _spelled_alike(parts)
    kinds = {file: dict(leaves(frame.schema)) for file, frame in frames.items()}
    wanted = {
        top_of(name)
        for file, names in kinds.items()
        for name in find_columns(list(names), source.wanted, source.name_of(file), hint).values()
    }
    first: dict[str, tuple[LogFile, T.DataType]] = {}
    unused = set()
    for file, frame in frames.items():
        for name, kind in [*((field.name, field.dataType) for field in frame.schema), *kinds[file].items()]:
            if isinstance(kind, T.NullType):
                continue
            other_file, other = first.setdefault(name, (file, kind))
            if _family(kind) == _family(other):
                continue
            if source.keeps_all or top_of(name) in wanted or source.filters_read(top_of(name)):
                raise ReadError(
                    f"The column {dotted(name)} holds {other.simpleString()} in {source.name_of(other_file)} and "
                    f"{kind.simpleString()} in {source.name_of(file)}. Give it one type, or leave some files out."
                )
            unused.add(top_of(name))
    join = partial(DataFrame.unionByName, allowMissingColumns=True)
    return reduce(join, (frame.drop(*unused) for frame in frames.values()))


def _spelled_alike(parts: Mapping[LogFile, DataFrame]) -> dict[LogFile, DataFrame]:
    spellings: dict[str, str] = {}
    frames = {}
    for file, frame in parts.items():
        keys = list(map(bare, frame.columns))
        names = [
            spellings.setdefault(key, name) if keys.count(key) == 1 else name
            for key, name in zip(keys, frame.columns, strict=True)
        ]
        frames[file] = frame.select([column_at(old).alias(new) for old, new in zip(frame.columns, names, strict=True)])
    return frames


def _family(kind: T.DataType) -> type:
    """Spark widens within these, and keeps the values."""
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        return T.TimestampType
    return T.NumericType if isinstance(kind, T.NumericType) else type(kind)
