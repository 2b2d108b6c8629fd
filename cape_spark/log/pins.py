"""Fixes which version of the log a run reads, so that events that land meanwhile cannot make stages disagree."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import quote_name
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.folders import DELTA_LOG, LogFile, list_files
from cape_spark.settings.log import InteractionSettings, LogFormat
from cape_spark.settings.section import CATALOG
from cape_spark.spark.delta import require_delta
from cape_spark.spark.errors import first_line
from cape_spark.spark.hadoop import Entry, glob_entries, hadoop_path, list_entries

logger = logging.getLogger(__name__)

_WITHOUT_TIMES = ("sequences", "minionerec")
_FORMAT_BY_ENDING: dict[str, LogFormat] = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".inter": "tsv",
    ".inter.json": "sequences",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_SAME_FILES: dict[LogFormat | None, LogFormat] = {"minionerec": "csv", "tsv": "csv"}
_COMPRESSED = r"\.(gz|bz2|zst|zstd|lz4|snappy|deflate)$"
_ARCHIVE = r"\.(zip|xz|7z|rar|tar|tgz|tar\.\w+)$"
_CHECK_PATH = "Check interactions.path."


@dataclass(frozen=True)
class LogPin:
    format: LogFormat
    source: str
    """The folder that partitions are named from, the Delta path, or the table's name."""
    files: list[LogFile] = field(default_factory=list)
    version: int | None = None
    """A Delta table's version."""
    table_id: str | None = None
    """Tells a Delta table from one made anew in its place."""
    has_time_column: bool = True
    """In a format that has columns."""

    @property
    def has_times(self) -> bool:
        """Otherwise events have only an order."""
        return self.has_time_column and self.format not in _WITHOUT_TIMES

    @property
    def is_repeatable(self) -> bool:
        """Whether the pin alone decides what is read. A view or a Hive table is fixed only by reading it once."""
        return bool(self.files) or self.version is not None


def pin_log(spark: SparkSession, settings: InteractionSettings, unnamed: LogFormat | None = None) -> LogPin:
    """`unnamed` is the format of files whose names tell none."""
    is_table = settings.format == "table" or settings.path.startswith(CATALOG)
    pin = _pin_table(spark, settings) if is_table else _pin_path(spark, settings, unnamed)
    return replace(pin, has_time_column=settings.names_time)


def check_unchanged(spark: SparkSession, pin: LogPin) -> None:
    if not pin.files:
        return
    by_folder = defaultdict(list)
    for file in pin.files:
        by_folder[file.folder].append(file.uri)
    uris = [folder if len(files) > 1 else files[0] for folder, files in by_folder.items()]
    remedy = "after this run began. Run again to read it afresh."
    try:
        found = {entry[:3] for entry in list_entries(spark, hadoop_path(spark, pin.source)[0], uris)}
    except Py4JJavaError as error:
        kind, _, cause = first_line(error).partition(": ")
        if kind != "java.io.FileNotFoundException":
            raise
        raise InputError(f"{cause.rstrip('.')}: it was changed or removed {remedy}") from None
    if changed := next((file for file in pin.files if file not in found), None):
        raise InputError(f"{changed.uri} was changed or removed {remedy}")


def _pin_path(spark: SparkSession, settings: InteractionSettings, unnamed: LogFormat | None) -> LogPin:
    uri = settings.path if ":/" in settings.path else f"file://{Path(settings.path).absolute()}"
    filesystem, path = hadoop_path(spark, uri)
    if filesystem.exists(path):
        status = filesystem.getFileStatus(path)
        match = Entry(status.getPath().toString(), status.getLen(), status.getModificationTime(), status.isDirectory())
        matches, source = [match], match.uri if match.is_folder else status.getPath().getParent().toString()
        if match.is_folder and settings.format in (None, "delta") and filesystem.exists(path.suffix(f"/{DELTA_LOG}")):
            require_delta(spark)
            return _pin_delta(spark, "delta", source, _quoted("delta", source), settings)
    else:  # a glob's partitions are named from its last plain folder
        matches = glob_entries(spark, filesystem, path)
        source = re.split(r"/[^/]*[][{}*?]", filesystem.makeQualified(path).toString())[0]
    if not matches:
        raise ReadError(f"There is nothing at {settings.path}.", _CHECK_PATH)
    if settings.format == "delta":
        raise ReadError(f"{settings.path} is not a Delta table; it has no {DELTA_LOG}.", _CHECK_PATH)
    if not (files := list_files(spark, filesystem, matches)):
        raise ReadError(f"{settings.path} is empty.", _CHECK_PATH)
    log_format = settings.format or _format_of_all(files, unnamed)
    files = _files_in_format(files, log_format)
    _refuse_archives(files)
    return LogPin(log_format, source, files)


def _format_of(file: LogFile) -> LogFormat | None:
    name = re.sub(f"{_ARCHIVE}|{_COMPRESSED}", "", file.name.lower())
    return next((found for ending, found in _FORMAT_BY_ENDING.items() if name.endswith(ending)), None)


def _format_of_all(files: list[LogFile], unnamed: LogFormat | None) -> LogFormat:
    examples = {found: file.name for file in files if (found := _format_of(file))}
    if len(examples) > 1:
        raise ReadError(
            f"{' and '.join(examples.values())} are of different formats.", "Choose one with interactions.format."
        )
    if found := next(iter(examples), unnamed):
        return found
    _refuse_archives(files)
    raise ReadError(
        f"The name {files[0].name} does not tell a format.",
        'Set interactions.format: "csv" for columns, or "sequences" for lines of a user and then their items.',
    )


def _files_in_format(files: list[LogFile], log_format: LogFormat) -> list[LogFile]:
    """Leaves out what plainly is something else, such as a README."""
    wanted = _SAME_FILES.get(log_format, log_format)
    fitting = [
        file
        for file in files
        if _SAME_FILES.get(found := _format_of(file), found) == wanted
        or "." not in re.sub(_COMPRESSED, "", file.name.lower())
    ]
    if fitting and (others := sorted(set(files) - set(fitting))):
        logger.warning("Not read, since not %s: %s", log_format, ", ".join(file.name for file in others[:5]))
    return fitting or files


def _refuse_archives(files: list[LogFile]) -> None:
    for file in files:
        if found := re.search(_ARCHIVE, file.name.lower()):
            raise ReadError(f"{file.name} is a {found[1]} archive, which Spark cannot read. Unpack it, or use gzip.")
        if file.name.lower().endswith((".xlsx", ".xls", ".ods")):
            raise ReadError(f"{file.name} is a workbook, which Spark cannot read. Save it as CSV.")


def _pin_table(spark: SparkSession, settings: InteractionSettings) -> LogPin:
    if not spark.catalog.tableExists(given := settings.path.removeprefix(CATALOG)):
        raise ReadError(f"Spark's catalog has no table {given}.", _CHECK_PATH)
    table = spark.catalog.getTable(given)
    name = _quoted(*filter(None, [table.catalog, *(table.namespace or []), table.name]))
    if table.isTemporary or ("Provider", "delta") not in [
        row[:2] for row in spark.sql(f"DESCRIBE EXTENDED {name}").collect()
    ]:
        return LogPin("table", name)
    return _pin_delta(spark, "table", name, name, settings)


def _pin_delta(
    spark: SparkSession, log_format: LogFormat, source: str, name: str, settings: InteractionSettings
) -> LogPin:
    newest = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0].version
    table_id = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0].id
    return LogPin(log_format, source, version=int(settings.options.get("versionAsOf", newest)), table_id=table_id)


def _quoted(*parts: str) -> str:
    return ".".join(map(quote_name, parts))
