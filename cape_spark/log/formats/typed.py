"""The formats whose columns have types: Parquet, Delta, catalog tables and JSON."""

import json
from contextlib import suppress

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cape_spark.log.formats.columns import MALFORMED, bare
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.formats.merging import merge_parts
from cape_spark.log.formats.nanoseconds import nanosecond_columns, read_nanoseconds
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.text import encoding_of, read_heads, read_lines
from cape_spark.spark.hadoop import jvm, parquet_schemas

_SUSPECTS = 1000  # lines where objects may have run together, as when files are joined


def read_table(source: LogSource) -> DataFrame:
    pin, reader = source.pin, source.spark.read.options(**source.settings.options)
    if pin.version is not None:
        reader = reader.option("versionAsOf", pin.version)
    return reader.table(pin.source) if pin.format == "table" else reader.format("delta").load(pin.source)


def read_parquet(source: LogSource) -> DataFrame:
    """Spark would read every file as if it had the first one's schema, so files are grouped by their own."""
    groups: dict[str, list[LogFile]] = {}
    schemas = parquet_schemas(source.spark, [file.uri for file in source.pin.files])
    for file, schema in zip(source.pin.files, schemas, strict=True):
        groups.setdefault(schema, []).append(file)
    nanoseconds = list(map(nanosecond_columns, groups))
    exact = {bare(source.wanted.get("time", ""))}.intersection(*(map(bare, names) for names in nanoseconds))
    parts = {}
    for files, columns in zip(groups.values(), nanoseconds, strict=True):
        frame = source.load(source.spark.read.format("parquet").options(**source.settings.options), files)
        for name, has_zone in columns.items():
            zone = "UTC" if has_zone else source.settings.time_zone
            frame = read_nanoseconds(frame, name, zone, bare(name) in exact)
        parts[files[0]] = frame
    return merge_parts(source, parts)


def read_json(source: LogSource) -> DataFrame:
    """Spark merges the files' schemas itself, and puts lines that are not JSON in `MALFORMED`."""
    spark, files, encoding = source.spark, source.pin.files, encoding_of(source)
    lines = [line.rstrip() for line in next(read_heads(source, files[:1])).split("\n") if line.strip()]
    values = [_values_in(line) for line in lines if not line[0].isspace()]
    is_array = bool(lines) and lines[0].lstrip().startswith("[") and len(lines) > 1 and not _values_in(lines[0])
    options = {"multiline": str(is_array and len(files) == 1)} | source.options | {"encoding": encoding.java}
    is_whole = options["multiline"].lower() == "true"
    # Spark reads one value from a line, or from a whole file, and drops any others without a word.
    found = [] if is_whole else read_lines(source, files).where(F.col("value").rlike(r"\}\s*\{")).take(_SUSPECTS)
    suspects = [*(line for line in lines if not line[0].isspace()), *(row.value for row in found)]
    if joined := next((line for line in suspects if _values_in(line) > 1), None):
        raise ReadError(f"One line has several JSON objects: {joined[:100]!r}. Give each a line of its own.")
    if is_whole and not is_array and sum(values) > 1:
        raise ReadError(f"{files[0].name} has an object on each line.", "Remove interactions.options.multiLine.")
    if encoding.python.startswith("utf"):
        del options["encoding"]  # only then does Spark skip a byte-order mark
    elif not is_whole:
        options.setdefault("linesep", "\n")
    reader = spark.read.format("json").options(**options, columnNameOfCorruptRecord=MALFORMED)
    if encoding.is_wide and not is_whole:
        text = getattr(read_lines(source, files)._jdf, "as")(jvm(spark).org.apache.spark.sql.Encoders.STRING())
        frame = DataFrame(reader._jreader.json(text), spark)
    else:
        frame = source.load(reader, files)
    if MALFORMED in frame.columns and not {bare(name) for name in frame.columns} - {bare(MALFORMED)}:
        raise ReadError(
            f"{source.settings.path} is neither JSON Lines nor one whole JSON array.",
            "If each file is an array, set interactions.options.multiLine = true. If it is one object from users to "
            'their items, as LETTER\'s, set interactions.format = "sequences".',
        )
    return frame


def _values_in(line: str) -> int:
    """How many JSON objects or arrays the line begins with."""
    count, decoder = 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while (line := line.lstrip(" \t,")).startswith(("{", "[")):
            line, count = line[decoder.raw_decode(line)[1] :], count + 1
    return count
