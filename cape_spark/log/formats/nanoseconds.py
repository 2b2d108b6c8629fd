"""Parquet's timestamps in nanoseconds, which Spark gives as numbers, with no regard to their zone."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from cape_spark.log.formats.columns import change_values, nested

_FIELD = re.compile(
    r"^( +)\w+ \w+(?:\(\d+\))? (.*?)(?: \(([A-Z_]+(?:\(.*\))?)\))?(?: = -?\d+)?(?:;| \{)$", re.MULTILINE
)
_HAS_ZONE = {"TIMESTAMP(NANOS,true)": True, "TIMESTAMP(NANOS,false)": False}


def nanosecond_columns(schema: str) -> dict[str, bool]:
    """Whether each has a zone, from a schema as Parquet prints it. Names are those of `leaves`."""
    found, path = {}, list[tuple[str, str]]()
    for indent, name, kind in _FIELD.findall(schema):
        path[len(indent) // 2 - 1 :] = [(name, kind)]
        kinds = [kind for _, kind in path]
        if kind in _HAS_ZONE and "MAP" not in kinds:
            # A list wraps its elements in two more levels.
            names = (own for depth, (own, _) in enumerate(path) if "LIST" not in kinds[max(0, depth - 2) : depth])
            found[nested(names)] = _HAS_ZONE[kind]
    return found


def read_nanoseconds(frame: DataFrame, name: str, zone: str, as_number: bool) -> DataFrame:
    """Spark's own timestamps end at microseconds, so only a number keeps all digits."""

    def read(ticks: Column) -> Column:
        moment = F.to_utc_timestamp(F.timestamp_micros(F.call_function("div", ticks, F.lit(1000))), zone)
        return F.unix_micros(moment) * 1000 + ticks % 1000 if as_number else moment

    return frame if as_number and zone == "UTC" else change_values(frame, name, read)
