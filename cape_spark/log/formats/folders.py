"""Lists a log's files, and tells loose files from the folder of a table, which also holds dead ones."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from cape_spark.log.formats.errors import ReadError
from cape_spark.spark.hadoop import Entry, hadoop, in_threads, input_files, list_entries
from cape_spark.storage.paths import literal_pattern

DELTA_LOG = "_delta_log"
_SINK_LOG = "_spark_metadata"
_AS_A_TABLE = "Register it in Spark's catalog and read it by name"
_BY_NAME = 'For that, set interactions.format = "table".'
_HUDI = (f"a Hudi table, whose files include old versions of rows. {_AS_A_TABLE}.", _BY_NAME)
_ICEBERG = (f"an Iceberg table, whose files include deleted rows. {_AS_A_TABLE}.", _BY_NAME)
_TABLE_BY_MARK = {
    DELTA_LOG: (
        "a Delta table, whose files include deleted rows. Name that folder itself.",
        'Set interactions.format = "delta", and pick partitions with interactions.filter.',
    ),
    _SINK_LOG: (
        "a streaming sink, whose files include uncommitted ones. Name that folder itself.",
        "Pick partitions with interactions.filter.",
    ),
    ".hoodie": _HUDI,
    ".hoodie_partition_metadata": _HUDI,
}
TABLE_MARKS = tuple(_TABLE_BY_MARK)


class LogFile(NamedTuple):
    uri: str
    size: int
    modified: int

    @property
    def name(self) -> str:
        return _name(self.uri)

    @property
    def folder(self) -> str:
        return _parent(self.uri)

    @property
    def pattern(self) -> str:
        return literal_pattern(self.uri)


def list_files(spark: SparkSession, filesystem: Any, matches: list[Entry]) -> list[LogFile]:
    """The files at or below these, less those that are hidden, empty or uncommitted."""
    _refuse_enclosing_tables(spark, filesystem, matches)
    is_single, is_sink = len(matches) == 1, False
    files: list[LogFile] = []
    level = matches if is_single else _visible(matches)
    while level:
        files += [LogFile(*entry[:3]) for entry in level if not entry.is_folder and entry.size]
        entries = list_entries(spark, filesystem, [entry.uri for entry in level if entry.is_folder])
        for entry in entries:
            if is_single and entry.uri == f"{matches[0].uri}/{_SINK_LOG}":
                is_sink = True
            else:
                _refuse_mark(entry.uri)
        level = _visible(entries)
    return sorted(_committed(spark, matches[0].uri, files) if is_sink else files)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def _visible(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not is_hidden(_name(entry.uri))]


def _refuse_mark(uri: str) -> None:
    folder, table = _parent(uri), _TABLE_BY_MARK.get(_name(uri))
    if _name(folder) == "metadata" and uri.endswith((".metadata.json", ".metadata.json.gz")):
        folder, table = _parent(folder), _ICEBERG
    if table:
        raise ReadError(f"{folder} is {table[0]}", table[1])


def _refuse_enclosing_tables(spark: SparkSession, filesystem: Any, matches: Iterable[Entry]) -> None:
    """A path or a glob may name a table's partitions or files."""
    folders = set()
    for match in matches:
        if not match.is_folder or "=" in _name(match.uri) or _name(match.uri) == "data":
            folder = _parent(match.uri)
            while "=" in _name(folder):
                folder = _parent(folder)
            folders.add(match.uri if match.is_folder and _name(match.uri) == "data" else folder)
    marks = [f"{folder}/{mark}" for folder in sorted(folders) for mark in _TABLE_BY_MARK]
    marks += [f"{_parent(folder)}/metadata" for folder in folders if _name(folder) == "data"]
    path = hadoop(spark).fs.Path

    def exists(uri: str) -> bool:
        try:
            return bool(filesystem.exists(path(uri)))
        except Py4JJavaError as error:
            if "Access" not in error.java_exception.getClass().getName():
                raise
            return False  # the run may be allowed to see nothing but its log

    for mark, is_there in zip(marks, in_threads(exists, marks), strict=True):
        if is_there:
            _refuse_mark(mark)
            for entry in list_entries(spark, filesystem, [mark]):
                _refuse_mark(entry.uri)


def _committed(spark: SparkSession, sink: str, files: list[LogFile]) -> list[LogFile]:
    """Spark reads a sink's own log when given its folder. No two of a sink's files share a name."""
    names = {unquote(_name(uri)) for uri in input_files(spark.read.format("binaryFile").load(literal_pattern(sink)))}
    if lost := names - {file.name for file in files}:
        raise ReadError(f"The streaming sink {sink} committed {min(lost)}, which is now missing or empty.")
    return [file for file in files if file.name in names]


def _name(uri: str) -> str:
    return uri.rpartition("/")[2]


def _parent(uri: str) -> str:
    parent = uri.rpartition("/")[0]
    return parent if "/" in parent else f"{parent}/"
