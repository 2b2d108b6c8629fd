"""Finds the columns that the settings name, however a file spells or nests them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.formats.errors import ReadError
from cape_spark.settings.log import InteractionSettings

MALFORMED = "_corrupt_record"
"""The column that holds the text of a row that Spark's reader could not split, and null for other rows."""

_INSIDE = "\0"  # joins the parts of a nested column's name, since a plain name may hold a dot
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_ZIPPED = "_cape_zipped"


def wanted_columns(settings: InteractionSettings) -> dict[str, str]:
    """By the setting's key: `user`, `item` and perhaps `time`, `order` and `sequence`."""
    keys = ["user", "item", *["time"] * settings.names_time, "order", "sequence"]
    return {key: name for key in keys if (name := getattr(settings, key))}


def untyped(name: str) -> str:
    return _RECBOLE_TYPE.sub("", name)


def bare(name: str) -> str:
    """`User ID`, `userId`, `user_id` and `user_id:token` are one name."""
    return re.sub(r"[\W_]", "", untyped(name)).casefold()


def dotted(name: str) -> str:
    return name.replace(_INSIDE, ".")


def nested(names: Iterable[str]) -> str:
    return _INSIDE.join(names)


def top_of(name: str) -> str:
    return name.partition(_INSIDE)[0]


def quote_name(name: str) -> str:
    """A name as Spark SQL takes it literally."""
    return "`" + name.replace("`", "``") + "`"


def column_at(name: str) -> Column:
    return F.col(".".join(map(quote_name, name.split(_INSIDE))))


def leaves(kind: T.DataType, name: str = "") -> Iterator[tuple[str, T.DataType]]:
    """The name and type of each column that holds plain values, through structs and arrays."""
    if isinstance(kind, T.ArrayType):
        yield from leaves(kind.elementType, name)
    elif isinstance(kind, T.StructType):
        for field in kind:
            yield from leaves(field.dataType, f"{name}{_INSIDE}{field.name}" if name else field.name)
    elif name != MALFORMED:
        yield name, kind


def find_columns(
    names: Sequence[str], columns: Mapping[str, str], where: str = "The table", hint: str = ""
) -> dict[str, str]:
    """The table's own name for each of these columns, by the key of the setting that names it."""
    found = {}
    for key, wanted in columns.items():
        matches = (
            [name for name in names if name == wanted]
            or [name for name in names if dotted(name) == wanted]
            or [name for name in names if bare(name) == bare(wanted) and _INSIDE not in name]
            or [name for name in names if bare(name) == bare(wanted)]
        )
        if len(matches) != 1:
            problem = "has more than one column" if matches else "has no column"
            known = ", ".join(dotted(name) for name in names[:40] if name != MALFORMED)
            no_times = ' If the log has no times, set interactions.time = "".' * (key == "time" and not matches)
            raise ReadError(
                f"{where} {problem} {wanted!r}. It has: {known}.", f"Check interactions.{key}.{no_times}{hint}"
            )
        found[key] = matches[0]
    if "user" in found and found["user"] == found.get("item"):
        raise InputError("interactions.user and interactions.item name the same column.")
    return found


def replace_column(frame: DataFrame, name: str, value: Column) -> DataFrame:
    top, *rest = name.split(_INSIDE)
    return frame.withColumn(top, column_at(top).withField(".".join(map(quote_name, rest)), value) if rest else value)


def change_values(frame: DataFrame, name: str, change: Callable[[Column], Column]) -> DataFrame:
    """Applies `change` to each value of one of the `leaves`, however deep in structs and arrays."""

    def changed(column: Column, kind: T.DataType, path: list[str]) -> Column:
        if isinstance(kind, T.ArrayType):
            return F.transform(column, lambda element: changed(element, kind.elementType, path))
        if isinstance(kind, T.StructType):
            return column.withField(quote_name(path[0]), changed(column[path[0]], kind[path[0]].dataType, path[1:]))
        return change(column)

    top, *rest = name.split(_INSIDE)
    return frame.withColumn(top, changed(column_at(top), frame.schema[top].dataType, rest))


def unnest(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """A row for each element of the arrays that these columns lie in. Arrays of plain values go side by side."""
    while arrays := sorted({array for name in names if (array := _outer_array(frame.schema, name))}):
        if len(arrays) > 1 and not set(arrays) <= set(names):
            raise ReadError(
                f"{' and '.join(map(dotted, arrays))} are separate arrays, so it is unclear which of their elements "
                "belong together. Flatten them in a view."
            )
        zipped = F.arrays_zip(*(column_at(array).alias(f"at{place}") for place, array in enumerate(arrays)))
        # An empty array holds no event, but a missing one makes a bad row.
        frame = frame.where(zipped.isNull() | (F.size(zipped) > 0)).withColumn(_ZIPPED, F.explode_outer(zipped))
        for place, array in enumerate(arrays):
            frame = replace_column(frame, array, F.col(f"{_ZIPPED}.at{place}"))
        frame = frame.drop(_ZIPPED)
    return frame


def _outer_array(schema: T.StructType, name: str) -> str | None:
    parts, kind = name.split(_INSIDE), schema
    for depth, part in enumerate(parts):
        kind = kind[part].dataType  # type: ignore[assignment]
        if isinstance(kind, T.ArrayType):
            return _INSIDE.join(parts[: depth + 1])
    return None
