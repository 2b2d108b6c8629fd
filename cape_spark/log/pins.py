"""Fixes which version of the log a run reads, so that events that land meanwhile cannot make stages disagree."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import quote_name
from cape_spark.settings.log import InteractionSettings, LogFormat
from cape_spark.spark.delta import require_delta
from cape_spark.spark.hadoop import hadoop_path

logger = logging.getLogger(__name__)

WITHOUT_TIMES = ("sequences", "minionerec")
_FORMAT_BY_ENDING: dict[str, LogFormat] = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".inter.json": "sequences",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_SAME_FILES: dict[LogFormat | None, LogFormat] = {"minionerec": "csv", "tsv": "csv"}
_DELTA_LOG = "_delta_log"


class LogFile(NamedTuple):
    uri: str
    size: int
    modified: int

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def pattern(self) -> str:
        """The URI for Spark's readers, which take every path for a glob."""
        return re.sub(r"[][{}*?\\]", r"\\\g<0>", self.uri)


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

    @property
    def has_times(self) -> bool:
        """Otherwise events have only an order, and none are simultaneous."""
        return self.format not in WITHOUT_TIMES

    @property
    def is_repeatable(self) -> bool:
        """Whether the pin alone decides what is read. A view or a Hive table is fixed only by reading it once."""
        return bool(self.files) or self.version is not None


def pin_log(spark: SparkSession, settings: InteractionSettings) -> LogPin:
    if settings.format == "table":
        return _pin_table(spark, settings)
    filesystem, path = hadoop_path(spark, settings.path if ":/" in settings.path else _local(settings.path))
    is_literal = filesystem.exists(path)
    matches = [filesystem.getFileStatus(path)] if is_literal else list(filesystem.globStatus(path) or [])
    if not matches:
        raise InputError(f"interactions.path: there is nothing at {settings.path}.")
    root = matches[0].getPath().toString()
    if settings.format in (None, "delta") and filesystem.exists(path.suffix(f"/{_DELTA_LOG}")):
        require_delta(spark)
        return _pin_delta(spark, "delta", root, _quoted("delta", root), settings)
    if settings.format == "delta":
        raise InputError(f"interactions.path: {settings.path} is not a Delta table; it has no {_DELTA_LOG}.")
    files = sorted(file for match in matches for file in _list(filesystem, match) if file.size)
    if not files:
        raise InputError(f"The log at {settings.path} is empty.")
    log_format = settings.format or _format_of_all(files, settings.path)
    if is_literal:
        source = root if matches[0].isDirectory() else matches[0].getPath().getParent().toString()
    else:  # a glob's partitions are named from its last plain folder
        source = re.split(r"/[^/]*[][{}*?]", filesystem.makeQualified(path).toString())[0]
    return LogPin(log_format, source, _files_in_format(files, log_format))


def check_unchanged(spark: SparkSession, pin: LogPin) -> None:
    for file in pin.files:
        filesystem, path = hadoop_path(spark, file.uri)
        if not filesystem.exists(path) or list(_list(filesystem, filesystem.getFileStatus(path))) != [file]:
            raise InputError(f"{file.uri} was changed or removed after this run began. Run again to read it afresh.")


def _local(path: str) -> str:
    return f"file://{Path(path).absolute()}"


def _list(filesystem: Any, status: Any) -> Iterator[LogFile]:
    if status.isFile():
        yield LogFile(status.getPath().toString(), status.getLen(), status.getModificationTime())
        return
    for child in filesystem.listStatus(status.getPath()):
        name = child.getPath().getName()
        if name == _DELTA_LOG:
            raise InputError(
                f"{status.getPath().toString()} is a Delta table, whose files include deleted rows. "
                'Point interactions.path at it and set interactions.format = "delta".'
            )
        if not name.startswith((".", "_")) and not name.endswith("._COPYING_"):
            yield from _list(filesystem, child)


def _format_of(file: LogFile) -> LogFormat | None:
    name = re.sub(r"\.(gz|bz2|zst|lz4|snappy|deflate)$", "", file.name.lower())
    return next((found for ending, found in _FORMAT_BY_ENDING.items() if name.endswith(ending)), None)


def _format_of_all(files: list[LogFile], path: str) -> LogFormat:
    formats = {found for found in map(_format_of, files) if found}
    if len(formats) != 1:
        raise InputError(f"The names of the files at {path} do not tell one format. Set interactions.format.")
    return formats.pop()


def _files_in_format(files: list[LogFile], log_format: LogFormat) -> list[LogFile]:
    """Leaves out what plainly is something else, such as a README."""
    wanted = _SAME_FILES.get(log_format, log_format)
    fitting = [
        file for file in files if _SAME_FILES.get(found := _format_of(file), found) == wanted or "." not in file.name
    ]
    if fitting and (others := sorted(set(files) - set(fitting))):
        logger.warning("Not read, since not %s: %s", log_format, ", ".join(file.name for file in others[:5]))
    return fitting or files


def _pin_table(spark: SparkSession, settings: InteractionSettings) -> LogPin:
    if not spark.catalog.tableExists(settings.path):
        raise InputError(f"interactions.path: Spark's catalog has no table {settings.path}.")
    table = spark.catalog.getTable(settings.path)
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
