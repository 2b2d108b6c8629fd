"""Hadoop's file systems and settings, through the driver's JVM.

A call into the JVM costs more than a look at a local file, so whole lists cross as one string.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

Input = TypeVar("Input")
Result = TypeVar("Result")

_THREADS = 16  # an object store answers slowly, but many at once
_PATHS_PER_CALL = 64
_FOOTERS_PER_CALL = 1000


class Entry(NamedTuple):
    uri: str
    size: int
    modified: int
    is_folder: bool


def hadoop_path(spark: SparkSession, uri: str) -> tuple[Any, Any]:
    """Hadoop's file system and path for a URI: the way to whatever Spark itself can reach."""
    path = hadoop(spark).fs.Path(uri)
    return path.getFileSystem(hadoop_conf(spark)), path


def hadoop(spark: SparkSession) -> Any:
    return jvm(spark).org.apache.hadoop


def hadoop_conf(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()


def jvm(spark: SparkSession) -> Any:
    return spark._jvm


def in_threads(work: Callable[[Input], Result], inputs: Sequence[Input]) -> list[Result]:
    if len(inputs) < 2:
        return list(map(work, inputs))
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, inputs))


def list_entries(spark: SparkSession, filesystem: Any, uris: Sequence[str]) -> list[Entry]:
    """What each folder holds; a file stands for itself."""
    bulk = _Bulk(spark)
    found = in_threads(lambda some: bulk.entries(filesystem.listStatus(bulk.paths(some))), _cut(uris, _PATHS_PER_CALL))
    return [entry for entries in found for entry in entries]


def glob_entries(spark: SparkSession, filesystem: Any, pattern: Any) -> list[Entry]:
    matches = filesystem.globStatus(pattern)
    return _Bulk(spark).entries(matches) if matches else []


def parquet_schemas(spark: SparkSession, uris: Sequence[str]) -> list[str]:
    """Each file's schema, as Parquet prints it."""
    bulk, conf, (filesystem, _) = _Bulk(spark), hadoop_conf(spark), hadoop_path(spark, uris[0])
    read_footers = jvm(spark).org.apache.parquet.hadoop.ParquetFileReader.readAllFootersInParallel

    def read(some: Sequence[str]) -> list[str]:
        try:
            footers = read_footers(conf, bulk.as_list(filesystem.listStatus(bulk.paths(some))), True)
        except Py4JJavaError as error:  # which may not name the file
            if half := len(some) // 2:
                return read(some[:half]) + read(some[half:])
            error.add_note(f"While reading file {some[0]}")
            raise
        return bulk.call_each(footers, "getParquetMetadata", "getFileMetaData", "getSchema")

    return [schema for schemas in in_threads(read, _cut(uris, _FOOTERS_PER_CALL)) for schema in schemas]


def load_paths(spark: SparkSession, reader: DataFrameReader, patterns: Iterable[str]) -> DataFrame:
    return DataFrame(reader._jreader.load(_Bulk(spark).strings(patterns)), spark)


def input_files(frame: DataFrame) -> list[str]:
    bulk = _Bulk(frame.sparkSession)
    return bulk.call_each(bulk.as_list(frame._jdf.inputFiles()))


def _cut(uris: Sequence[str], size: int) -> list[Sequence[str]]:
    return [uris[start : start + size] for start in range(0, len(uris), size)]


class _Bulk:
    def __init__(self, spark: SparkSession) -> None:
        self._jvm = jvm(spark)

    def _class(self, name: str) -> Any:
        return getattr(self._jvm, name)  # one call, where a dotted name makes one a part

    def strings(self, values: Iterable[str]) -> Any:
        return self._class("java.util.regex.Pattern").compile("\0").split("\0".join(values))

    def paths(self, uris: Iterable[str]) -> Any:
        return self._class("org.apache.hadoop.util.StringUtils").stringToPath(self.strings(uris))

    def as_list(self, array: Any) -> Any:
        iterators = self._class("org.apache.commons.collections4.IteratorUtils")
        return iterators.toList(iterators.getIterator(array))

    def call_each(self, objects: Any, *methods: str) -> list[str]:
        """`str(each.first().second())` for each of a Java list's objects."""
        collect = self._class("org.apache.commons.collections4.CollectionUtils").collect
        call = self._class("org.apache.commons.collections4.TransformerUtils").invokerTransformer
        for method in methods:
            objects = collect(objects, call(method))
        joined = self._class("org.apache.commons.lang3.StringUtils").join(objects, "\0")
        return joined.split("\0") if joined else []

    def entries(self, statuses: Any) -> list[Entry]:
        listed = self.as_list(statuses)
        fields = (self.call_each(listed, name) for name in ("getPath", "getLen", "getModificationTime", "isDirectory"))
        return [Entry(uri, int(size), int(time), kind == "true") for uri, size, time, kind in zip(*fields, strict=True)]
