"""What is wrong with a table's bad rows, and what to do about it."""

import re
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from cape_spark.log.formats.columns import MALFORMED, column_at
from cape_spark.log.formats.errors import ReadError
from cape_spark.settings.log import InteractionSettings

ROUNDED = r"^\d([.,]\d{1,5})?E\+\d\d$|^\d(\.\d+)?e\+(1[6-9]|[2-9]\d)$"
"""A long number as a spreadsheet or pandas writes it, without its last digits."""

_LOOKED_AT = 200
_SHOWN = 2
_SHAPE = "shape"


def describe(frame: DataFrame, values: Mapping[str, Column], names: Mapping[str, str]) -> Column:
    """For each row, the first of `values` that it lacks, and what it holds in the columns that they were read from."""
    text = F.col(MALFORMED) if MALFORMED in frame.columns else F.lit(None).cast("string")
    lacks = [F.when(text.isNotNull(), _SHAPE), *(F.when(value.isNull(), key) for key, value in values.items())]
    written = [part for key, name in names.items() for part in (F.lit(key), column_at(name).cast("string"))]
    return F.struct(F.coalesce(*lacks).alias("lacks"), text.alias("text"), F.create_map(*written).alias("row"))


def only_bad(frame: DataFrame, described: Column) -> DataFrame:
    return frame.select(described.alias("described")).select("described.*").where(F.col("lacks").isNotNull())


def explain_rows(described: DataFrame, settings: InteractionSettings) -> list[ReadError]:
    """Each kind of problem among the first bad rows, with examples."""
    examples: dict[tuple[str, str], list[str]] = {}
    for row in described.take(_LOOKED_AT):
        problem = _shape_problem(row.text, settings) if row.lacks == _SHAPE else _value_problem(row, settings)
        examples.setdefault(problem, []).append(str(row.text or row.row)[:200])
    return [
        ReadError(f"{cause}, as in {' and '.join(rows[:_SHOWN])}.", remedy)
        for (cause, remedy), rows in examples.items()
    ]


def _shape_problem(text: str, settings: InteractionSettings) -> tuple[str, str]:
    if not re.match(r"[^\s{]+ at ", text):
        return "Some lines are not whole JSON objects", ""
    cause = "Some rows have more or fewer fields than there are columns"
    if '\\"' in text:
        return cause, "If quotes are escaped with a backslash, set interactions.options.escape = '\\'."
    if '"' in text:
        return "Some rows have a stray quote, or more or fewer fields than there are columns", (
            'If a quote is an ordinary character, set interactions.options.quote = "". If quoted fields span lines, '
            "set interactions.options.multiLine = true."
        )
    remedy = "A field that holds the separator needs quotes around it."
    if settings.columns:
        remedy += (
            " interactions.columns must name every column. If a line is a user and then their items, set "
            'interactions.format = "sequences".'
        )
    return cause, remedy


def _value_problem(row: Row, settings: InteractionSettings) -> tuple[str, str]:
    key, value = row.lacks, row.row.get(row.lacks) or ""
    if "\ufffd" in value:
        encoding = settings.options.get("encoding", "UTF-8")
        return f"The file is not in {encoding}", 'Set interactions.options.encoding, for example to "windows-1252".'
    if re.match(ROUNDED, value):
        return "Long numbers have lost their last digits; export them again as text", ""
    if key == "time":
        return "Some times are missing or unreadable", "For unusual times, set interactions.time_format." * bool(value)
    if key == "order":
        return "Some rows have no number for their order", "Check interactions.order."
    if re.match(r"-?\d+\.\d|-?Infinity", value):
        return "Ids must be whole numbers or text, and these are fractions or too large for a float", ""
    if key == "user":
        name = settings.user if re.fullmatch(r"[\w.]+", settings.user) else re.sub(r"\s+", "_", settings.user)
        return "Some rows have no user", f'If they are guests, add "{name} IS NOT NULL" to interactions.filter.'
    return f"Some rows have no {key}", ""
